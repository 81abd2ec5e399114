//! The second part: an empty database becomes a copy of the shop, and stays one.

use std::path::Path;

use anyhow::{Result, ensure};
use rowtide_kit::servers::{Postgres, command};
use rowtide_kit::{Database, Rowtide, Running, wait_until};

/// All that the demo changes: the orders, and their table's indexes and constraints.
const ORDERS: &str = "
    SELECT to_jsonb(orders)::text FROM orders
    UNION SELECT indexdef FROM pg_indexes WHERE tablename = 'orders'
    UNION SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'orders'::regclass
    ORDER BY 1";

pub struct Replica {
    pub rowtide: Running,
    pub db: Database,
}

impl Replica {
    pub fn show(server: &Postgres, shop: &Database, binary: &Path) -> Result<Self> {
        let db = Database::create_at(&server.url(), "replica");
        println!("\nThe same command with an empty database in Kafka's place makes a replica:");
        let command = ["run", &shop.url(), &db.url()];
        println!("\n$ rowtide {}", command.join(" "));
        let rowtide = Rowtide::new(binary).quiet().args(command).spawn();
        let mut replica = Self { rowtide, db };
        replica.follow(shop, &[])?;
        println!("\nIt has the rows, and the types, sequences, indexes and foreign keys too:");
        replica.psql(server, "TABLE orders;")?;
        replica.psql(server, r"\d orders")?;

        println!("It follows a change:");
        let change = "INSERT INTO orders (customer, sku, total) VALUES (1, 'MAP', 14.00)";
        replica.follow(shop, &[change])?;
        replica.psql(server, "TABLE orders ORDER BY id;")?;

        println!("And a migration:");
        let migration = [
            "ALTER TYPE order_status ADD VALUE 'returned'",
            "ALTER TABLE orders ADD COLUMN gift boolean NOT NULL DEFAULT false",
            "ALTER TABLE orders RENAME COLUMN carrier TO shipped_by",
            "UPDATE orders SET status = 'returned' WHERE id = 1",
        ];
        replica.follow(shop, &migration)?;
        replica.psql(server, "TABLE orders ORDER BY id;")?;
        Ok(replica)
    }

    /// Runs the statements in the shop, and waits until the replica is like it again.
    fn follow(&mut self, shop: &Database, statements: &[&str]) -> Result<()> {
        for statement in statements {
            println!("shop=> {statement};");
            shop.sql(statement);
        }
        let (expected, mut session) = (shop.column(ORDERS), self.db.session());
        wait_until("the replica", || {
            // The query fails until the table is there.
            let is_alike = session.try_sql(ORDERS).is_ok() && session.column(ORDERS) == expected;
            is_alike || !self.rowtide.is_running()
        });
        ensure!(
            self.rowtide.is_running(),
            "rowtide stopped:\n{}",
            self.rowtide.stderr()
        );
        Ok(())
    }

    fn psql(&self, server: &Postgres, input: &str) -> Result<()> {
        let arguments = ["--no-psqlrc", "--command", input, self.db.name()];
        let output = command::output(server.tool("psql").args(arguments))?;
        print!("replica=> {input}\n{output}");
        Ok(())
    }
}
