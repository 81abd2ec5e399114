//! InnoDB's numbers for a table or its partitions, which TRUNCATE and a replacement change.
//!
//! InnoDB spells names as on disk, where a letter beyond ASCII has a code from a table of the server's.
//! MariaDB can translate those. MySQL cannot, but a table's own tablespace has its plain name.

use std::collections::{BTreeSet, HashMap};

use rowtide_client_mysql::{Connection, quote_literal};
use rowtide_model::Result;

/// By the table's plain name, or else by its [`file_name`].
#[derive(Default)]
pub struct Storage(HashMap<String, BTreeSet<u64>>);

impl Storage {
    /// Needs PROCESS.
    pub async fn read(connection: &mut Connection, database: &str) -> Result<Self> {
        let found = match connection.server().is_mariadb {
            true => connection.texts(OF_MARIADB).await?,
            false => of_mysql(connection, database).await?,
        };
        let mut storage = Self::default();
        for [table, number] in found {
            storage
                .0
                .entry(table)
                .or_default()
                .extend(number.parse::<u64>());
        }
        Ok(storage)
    }

    pub fn of(&self, table: &str) -> BTreeSet<u64> {
        let numbers = self.0.get(table).or_else(|| self.0.get(&file_name(table)));
        numbers.cloned().unwrap_or_default()
    }
}

const OF_MARIADB: &str = "
    SELECT CONVERT(CONVERT(BINARY SUBSTRING_INDEX(SUBSTRING_INDEX(name, '/', -1), '#', 1) USING filename) USING utf8mb4), table_id
    FROM information_schema.innodb_sys_tables
    WHERE BINARY SUBSTRING_INDEX(name, '/', 1) = BINARY CONVERT(DATABASE() USING filename)";

async fn of_mysql(connection: &mut Connection, database: &str) -> Result<Vec<[String; 2]>> {
    let (plain, on_disk) = (format!("{database}/"), format!("{}/", file_name(database)));
    let sql = format!(
        "SELECT space, name FROM information_schema.innodb_tablespaces_brief WHERE LOCATE({}, name) = 1",
        quote_literal(&plain)
    );
    // The server would join these two by reading one of them again for each row of the other.
    let spaces = connection.texts(&sql).await?.into_iter();
    let spaces = HashMap::<_, _>::from_iter(spaces.map(|[space, name]| (space, name)));
    let sql = format!(
        "SELECT space, name, table_id FROM information_schema.innodb_tables WHERE LOCATE({}, name) = 1 OR space IN ({})",
        quote_literal(&on_disk),
        Vec::from_iter(spaces.keys().map(String::as_str).chain(["NULL"])).join(", ")
    );
    let numbered = |[space, name, number]: [String; 3]| {
        let part = match spaces.get(&space) {
            Some(name) => name.strip_prefix(&plain),
            None => name.strip_prefix(&on_disk),
        }?;
        let end = part.find("#p#").or_else(|| part.find("#P#"));
        Some([part[..end.unwrap_or(part.len())].to_owned(), number])
    };
    let found = connection.texts(&sql).await?;
    Ok(found.into_iter().filter_map(numbered).collect())
}

/// The name as InnoDB has it, if it is ASCII.
fn file_name(name: &str) -> String {
    let spell = |letter: char| match letter.is_ascii_alphanumeric() || letter == '_' {
        true => letter.to_string(),
        false => format!("@{:04x}", u32::from(letter)),
    };
    name.chars().map(spell).collect()
}

#[test]
fn punctuation_is_spelt_as_in_the_name_of_a_file() {
    assert_eq!(file_name("My-shop_2 $"), "My@002dshop_2@0020@0024");
}
