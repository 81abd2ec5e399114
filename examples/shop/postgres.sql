-- A small shop, as `cargo xtask demo` loads it.
CREATE TABLE customers (
    id    serial PRIMARY KEY,
    name  text NOT NULL,
    email text UNIQUE
);

CREATE TABLE products (
    sku   text PRIMARY KEY,
    name  text NOT NULL,
    price numeric(8, 2) NOT NULL CHECK (price > 0)
);

CREATE TYPE order_status AS ENUM ('new', 'paid', 'shipped');

CREATE TABLE orders (
    id       serial PRIMARY KEY,
    customer integer NOT NULL REFERENCES customers ON DELETE CASCADE,
    sku      text NOT NULL REFERENCES products,
    total    numeric(8, 2) NOT NULL,
    status   order_status NOT NULL DEFAULT 'new'
);

CREATE INDEX orders_by_customer ON orders (customer);
CREATE INDEX orders_to_ship ON orders (sku) WHERE status = 'paid';

INSERT INTO customers (name, email) VALUES ('Ada', 'ada@example.com'), ('Zoë', NULL);
INSERT INTO products VALUES ('OAR', 'Ash oar', 89.00), ('MAP', 'Tide chart', 12.50);
INSERT INTO orders (customer, sku, total, status) VALUES (1, 'OAR', 178.00, 'paid'), (2, 'MAP', 12.50, 'new');
