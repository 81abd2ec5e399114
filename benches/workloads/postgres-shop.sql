-- Three tables that are bound by foreign keys and a second unique index.
--   CALL load_shop(1, 1000);   1,000 rows: in each ten, a customer, three orders and six lines
CREATE TABLE customers (
    id    bigint PRIMARY KEY,
    email text NOT NULL UNIQUE
);

CREATE TABLE orders (
    id       bigint PRIMARY KEY,
    customer bigint NOT NULL REFERENCES customers,
    placed   timestamptz NOT NULL
);
CREATE INDEX ON orders (customer);

CREATE TABLE lines (
    id       bigint PRIMARY KEY,
    order_id bigint NOT NULL REFERENCES orders ON DELETE CASCADE,
    item     text NOT NULL,
    price    numeric(12, 2) NOT NULL
);
CREATE INDEX ON lines (order_id);

CREATE PROCEDURE load_shop(first bigint, last bigint) LANGUAGE sql AS $$
    INSERT INTO customers SELECT i, md5(i::text) || '@example.com'
        FROM generate_series(first, last) i WHERE i % 10 = 1;
    INSERT INTO orders SELECT i, i - i % 10 + 1, now()
        FROM generate_series(first, last) i WHERE i % 10 BETWEEN 2 AND 4;
    INSERT INTO lines SELECT i, (i - 1) / 10 * 10 + 2 + i % 3, md5(i::text), i % 10000 / 100.0
        FROM generate_series(first, last) i WHERE i % 10 NOT BETWEEN 1 AND 4;
$$;
