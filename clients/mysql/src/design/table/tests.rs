use rowtide_model::design::Reaction;

use super::*;

const ORDERS: &str = "CREATE TABLE `orders` (
  `id` int(5) unsigned zerofill NOT NULL AUTO_INCREMENT,
  `code` varchar(9) CHARACTER SET latin1 DEFAULT 'x',
  PRIMARY KEY (`id`),
  UNIQUE KEY `by_code` (`code`(4) DESC),
  CONSTRAINT `orders_chk_1` CHECK ((`code` <> _latin1'`id`'))
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin";

/// The design of the table `name` with the column `code`, where the server shows `statement`.
fn design(statement: &str, name: &str, code: &str) -> Design {
    let column = |name: &str, id, ty, charset: Option<&str>| Column {
        name: name.into(),
        id,
        ty,
        charset: charset.map(Name::from),
        nullable: charset.is_some(),
        generated: false,
        former_names: Vec::new(),
        older_rows: None,
    };
    let (bytes, unsigned) = (4, true);
    let definition = Definition {
        columns: vec![
            column("id", 1, DataType::Int { bytes, unsigned }, None),
            column(code, 2, DataType::Varchar(9), Some("latin1")),
        ],
        foreign_keys: vec![ForeignKey {
            name: format!("{name}_ibfk_1").into(),
            columns: vec![code.into()],
            parent_database: None,
            parent: "codes".into(),
            parent_columns: vec!["code".into()],
            on_delete: Reaction::Cascade,
            on_update: Reaction::NoAction,
        }],
        ..Definition::default()
    };
    let today = Today {
        is_mariadb: false,
        tables: [(name.into(), ShownTable::parse(statement))].into(),
        default_collations: [("latin1".into(), "latin1_swedish_ci".into())].into(),
    };
    let name = TableName {
        db: "shop".into(),
        schema: None,
        table: name.into(),
    };
    today.design(&name, 7, &definition, &BTreeMap::new(), &|_, _| None)
}

fn slots(design: &Design) -> Vec<&str> {
    design.fittings.iter().map(|it| &*it.slot).collect()
}

#[test]
fn slots_outlast_renames_and_no_other_change() {
    let before = design(ORDERS, "orders", "code");
    assert_eq!(before.fittings.len(), 6);
    let renamed = ORDERS.replace("orders", "sales").replace("`code`", "`c`");
    assert_eq!(slots(&design(&renamed, "sales", "c")), slots(&before));
    for (from, to) in [("(4)", "(5)"), ("latin1 ", "latin1 COLLATE latin1_bin ")] {
        let after = design(&ORDERS.replace(from, to), "orders", "code");
        assert_ne!(slots(&after), slots(&before), "{to}");
    }
}

#[test]
fn today_counts_only_where_it_fits_the_columns_of_the_stream() {
    let native = |design: &Design, place: usize| {
        NativeColumn::read(design.columns[place].native.as_ref()).unwrap()
    };
    let current = design(ORDERS, "orders", "code");
    assert_eq!(native(&current, 0).ty, "int(5) unsigned zerofill");
    assert_eq!(native(&current, 1).collation.unwrap(), "latin1_swedish_ci");

    let later = ORDERS.replace("int(5)", "bigint").replace("`code`", "`c`");
    let behind = design(&later, "orders", "code");
    assert_eq!(native(&behind, 0).ty, "int unsigned");
    assert_eq!(native(&behind, 1).collation, None);
    assert_eq!(
        slots(&behind),
        ["not null 1", "foreign key _ibfk_1 Cascade NoAction"]
    );
}
