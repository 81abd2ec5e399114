//! Passwords and TLS. The copy and the dump each log in by themselves.

use rowtide_kit::Broker;
use rowtide_kit::servers::Flavor::{Mariadb, Mysql9};

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

#[test]
fn logs_in_by_caching_sha2_password_with_tls_as_strict_as_the_url_asks() {
    let (server, db) = alone(server(Mysql9), TABLE);
    let user = db.user();
    let plugin = db.text(&format!(
        "SELECT plugin FROM mysql.user WHERE user = '{user}'"
    ));
    assert_eq!(plugin, "caching_sha2_password");
    let run = |parameters: &str| {
        command(
            "run",
            &format!("{}?{parameters}", db.url()),
            &Broker::shared().url(),
        )
    };
    let works = |parameters: &str| {
        // The server forgets the password's hash, so the whole exchange is needed.
        db.sql("FLUSH PRIVILEGES; INSERT INTO t SELECT MAX(id) + 1 FROM t");
        run(parameters).once().succeed();
        mirrored(&db, "t")
    };
    let [authority, certificate, key] = ["ca.pem", "client-cert.pem", "client-key.pem"]
        .map(|name| server.data_dir().join(name).display().to_string());
    works("ssl-mode=DISABLED");
    works("ssl-mode=DISABLED");

    db.sql(&format!("ALTER USER {user} REQUIRE SSL"));
    works("ssl-mode=PREFERRED");
    works("ssl-mode=REQUIRED");
    stops(&run("ssl-mode=DISABLED"), &["Access denied"]);
    stops(
        &run(&format!("ssl-ca={certificate}")),
        &["certificate verify failed"],
    );
    stops(
        &run(&format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={authority}")),
        &["mismatch"],
    );

    db.sql(&format!("ALTER USER {user} REQUIRE X509"));
    stops(&run("ssl-mode=REQUIRED"), &["Access denied"]);
    let ops = works(&format!(
        "ssl-mode=VERIFY_CA&ssl-ca={authority}&ssl-cert={certificate}&ssl-key={key}"
    ));
    assert_eq!(ops, "rrcccc");
}

#[test]
fn a_wrong_password_and_a_server_without_tls_are_named() {
    let db = database(Mariadb, TABLE);
    let run = |url: &str| crate::rowtide().args(["run", url]);
    let exit = stops(
        &run(&db.url().replace(db.password(), "secret")),
        &["Access denied"],
    );
    assert!(!exit.stderr.contains("secret"));
    stops(&run(&format!("{}?ssl-mode=REQUIRED", db.url())), &["TLS"]);

    let bare = db.url().replace(&format!(":{}", db.password()), "");
    let run = run(&bare.replace("mysql:", "mariadb:")).env("MYSQL_PWD", db.password());
    assert_eq!(run.once().succeed().json_lines().len(), 1);
}
