//! Passwords, TLS, and what is said when they are wrong.

use std::path::Path;

use super::*;

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

impl Pair {
    fn run_to(&self, url: &str) -> Rowtide {
        rowtide().args(["run", &self.source.url(), url]).once()
    }
}

#[test]
fn a_wrong_password_or_database_is_named_with_its_remedy() {
    let pair = Pair::new(Mysql9, SETUP);
    let (url, name, password) = (
        pair.target.url(),
        pair.target.name(),
        pair.target.password(),
    );
    let exit = pair.run_to(&url.replace(password, "secret")).finish();
    assert!(
        !exit
            .expect_code(1)
            .expect_log("MYSQL_PWD")
            .stderr
            .contains("secret")
    );

    pair.target
        .sql(&format!("GRANT SELECT ON {name}x.* TO {name}"));
    let exit = pair.run_to(&format!("{url}x")).finish();
    exit.expect_code(1)
        .expect_log(&format!("CREATE DATABASE `{name}x`"));

    let bare = url.replace(&format!(":{password}"), "") + "?ssl-mode=DISABLED";
    pair.run_to(&bare).env("MYSQL_PWD", password).succeed();
    pair.assert_same("SELECT * FROM t");
}

/// MySQL makes its own authority and certificates, whose names are not the host's.
#[test]
fn tls_is_as_strict_as_the_url_asks() {
    let pair = Pair::new(Mysql9, SETUP);
    let other = MysqlDatabase::create(Mysql8);
    let file = |server: &MysqlDatabase, name| {
        let path = Path::new(&server.text("SELECT @@datadir")).join(name);
        path.display().to_string()
    };
    let with = |parameters: &str| pair.run_to(&format!("{}?{parameters}", pair.target.url()));
    let refused =
        |parameters: &str, why| drop(with(parameters).finish().expect_code(1).expect_log(why));
    let (name, authority) = (pair.target.name(), file(&pair.target, "ca.pem"));

    pair.target.sql(&format!("ALTER USER {name} REQUIRE SSL"));
    pair.sync();
    refused("ssl-mode=DISABLED", "Access denied");
    refused(
        &format!("ssl-ca={}", file(&other, "ca.pem")),
        "certificate verify failed",
    );
    refused(
        &format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={authority}"),
        "mismatch",
    );

    pair.target.sql(&format!("ALTER USER {name} REQUIRE X509"));
    refused("ssl-mode=REQUIRED", "Access denied");
    let [certificate, key] =
        ["client-cert.pem", "client-key.pem"].map(|name| file(&pair.target, name));
    pair.source.sql("INSERT INTO t VALUES (2)");
    with(&format!(
        "ssl-mode=VERIFY_CA&ssl-ca={authority}&ssl-cert={certificate}&ssl-key={key}"
    ))
    .succeed();
    pair.assert_same("SELECT * FROM t");
}
