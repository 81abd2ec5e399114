//! TLS and passwords.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use rowtide_kit::servers::Folder;

use super::*;
use crate::rowtide;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const UNTRUSTED: Option<&str> = Some("cannot trust the server's certificate");

pub struct Certificate(X509, PKey<Private>);

impl Certificate {
    /// Without an issuer it is an authority.
    pub fn new(name: &str, issuer: Option<&Self>) -> Result<Self, openssl::error::ErrorStack> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let subject = subject.build();
        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_subject_name(&subject)?;
        builder.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.0.subject_name()))?;
        builder.set_not_before(&*Asn1Time::from_unix(1_000_000_000)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(2)?)?;
        builder.set_pubkey(&key)?;
        builder.append_extension(match issuer {
            None => BasicConstraints::new().critical().ca().build()?,
            Some(_) => SubjectAlternativeName::new()
                .dns(name)
                .build(&builder.x509v3_context(None, None))?,
        })?;
        builder.sign(issuer.map_or(&key, |it| &it.1), MessageDigest::sha256())?;
        Ok(Self(builder.build(), key))
    }

    pub fn pem(&self) -> Vec<u8> {
        self.0.to_pem().unwrap()
    }

    pub fn key_pem(&self) -> Vec<u8> {
        self.1.private_key_to_pem_pkcs8().unwrap()
    }
}

/// A home folder with nothing in it but what the test puts there.
struct Home(Folder);

impl Home {
    fn new() -> Self {
        Self(Folder::new("home").unwrap())
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        path.display().to_string()
    }

    fn try_out(&self, url: &str) -> Rowtide {
        let home = self.0.path().to_str().unwrap();
        rowtide().args(["run", url, "--once"]).env("HOME", home)
    }
}

/// Expects the table's row, or else a failure that says `refusal`.
#[track_caller]
fn expect(try_out: &Rowtide, refusal: Option<&str>) {
    match refusal {
        None => assert_eq!(try_out.succeed().json_lines()[0]["after"]["id"], 1),
        Some(refusal) => {
            let exit = try_out.finish().expect_log(refusal);
            assert!(exit.code() != 0 && exit.stdout.is_empty());
        }
    }
}

/// A server for the name `localhost`, which admits the user `app` only over TLS, by `method`.
fn secured(authority: &Certificate, method: &str) -> (Postgres, Database) {
    let certificate = Certificate::new("localhost", Some(authority)).unwrap();
    let options = server()
        .setting("ssl", "on")
        .setting("ssl_ca_file", "root.crt")
        .file("root.crt", authority.pem())
        .file("server.crt", certificate.pem())
        .file("server.key", certificate.key_pem())
        .hba(&format!(
            "hostssl all app 127.0.0.1/32 {method}\nhost all app 127.0.0.1/32 reject\n\
             host all all 127.0.0.1/32 scram-sha-256"
        ));
    let (server, db) = alone(options, TABLE);
    db.superuser().sql(&format!(
        "CREATE ROLE app LOGIN REPLICATION PASSWORD 'secret' IN ROLE {}",
        db.name()
    ));
    (server, db)
}

fn url(db: &Database, user: &str, host: &str, query: &str) -> String {
    let (port, name) = (db.port(), db.name());
    format!("postgres://{user}@{host}:{port}/{name}?hostaddr=127.0.0.1&{query}")
}

#[test]
fn each_sslmode_checks_what_libpq_checks() {
    let [authority, stranger] = ["ours", "theirs"].map(|it| Certificate::new(it, None).unwrap());
    let ((_server, db), home) = (secured(&authority, "scram-sha-256"), Home::new());
    let right = home.file("right.crt", authority.pem());
    let wrong = home.file("wrong.crt", stranger.pem());
    for (mode, root, host, refusal) in [
        ("disable", "", "localhost", Some("pg_hba.conf")),
        ("allow", "", "127.0.0.1", None),
        ("allow", &right, "127.0.0.1", None),
        ("allow", &wrong, "localhost", UNTRUSTED),
        ("prefer", "", "127.0.0.1", None),
        ("prefer", &right, "127.0.0.1", None),
        ("prefer", &wrong, "localhost", UNTRUSTED),
        ("require", "", "127.0.0.1", None),
        ("require", &right, "127.0.0.1", None),
        ("require", &wrong, "localhost", UNTRUSTED),
        ("verify-ca", "", "localhost", Some("needs a root")),
        ("verify-ca", &right, "127.0.0.1", None),
        ("verify-ca", &wrong, "localhost", UNTRUSTED),
        ("verify-full", &right, "localhost", None),
        ("verify-full", &right, "127.0.0.1", UNTRUSTED),
        ("verify-full", &wrong, "localhost", UNTRUSTED),
        ("verify-full", "system", "localhost", UNTRUSTED),
    ] {
        let query = format!("sslmode={mode}&sslrootcert={root}");
        expect(
            &home.try_out(&url(&db, "app:secret", host, &query)),
            refusal,
        );
    }

    let strict = "sslnegotiation=direct&channel_binding=require&require_auth=scram-sha-256";
    let url = url(&db, "app:secret", "localhost", strict);
    let mut running = brisk(&rowtide().args(["run", &url, &rowtide_kit::Broker::shared().url()]))
        .env("PGSSLMODE", "verify-full")
        .env("PGSSLROOTCERT", &right)
        .spawn();
    await_mirrored(&mut running, &db, "t");
    db.sql("INSERT INTO t SELECT generate_series(2, 10000)");
    await_mirrored(&mut running, &db, "t");
}

#[test]
fn requiring_tls_refuses_a_server_without_it() {
    let (db, home) = (database(TABLE), Home::new());
    let with = |query| home.try_out(&format!("{}?{query}", db.url()));
    expect(&with("sslmode=prefer"), None);
    expect(&with("sslmode=require"), Some("TLS"));
    expect(&with("channel_binding=require"), Some("channel"));
}

#[test]
fn a_client_certificate_logs_in() {
    let [authority, stranger] = ["ours", "theirs"].map(|it| Certificate::new(it, None).unwrap());
    let ((_server, db), home) = (secured(&authority, "cert"), Home::new());
    let try_out = home.try_out(&url(&db, "app", "localhost", "sslmode=require"));
    expect(&try_out, Some("certificate"));
    for (name, issuer, refusal) in [
        ("app", &authority, None),
        ("other", &authority, Some("authentication failed")),
        ("app", &stranger, Some("sslcert")),
    ] {
        let certificate = Certificate::new(name, Some(issuer)).unwrap();
        let try_out = try_out
            .env("PGSSLCERT", &home.file("app.crt", certificate.pem()))
            .env("PGSSLKEY", &home.file("app.key", certificate.key_pem()));
        expect(&try_out, refusal);
    }
}

#[test]
fn the_password_comes_from_the_url_the_environment_or_a_file() {
    let (db, home) = (database(TABLE), Home::new());
    let (name, port) = (db.name(), db.port());
    db.sql(&format!("ALTER ROLE {name} PASSWORD 'p@ss:w/ö%rd'"));
    let with =
        |user: &str| home.try_out(&url(&db, user, "127.0.0.1", "require_auth=scram-sha-256"));
    expect(&with(&format!("{name}:p%40ss:w%2Fö%25rd")), None);
    expect(&with(name), Some("password"));
    expect(&with(name).env("PGPASSWORD", "p@ss:w/ö%rd"), None);
    let wrong = with(name).env("PGPASSWORD", "mistyped").finish();
    let wrong = wrong.expect_code(1).expect_log("authentication failed");
    assert!(!wrong.stderr.contains("mistyped"));

    let lines = format!("*:1:*:*:other\n127.0.0.1:{port}:{name}:{name}:p@ss\\:w/ö%rd\n");
    expect(
        &with(name).env("PGPASSFILE", &home.file("named", &lines)),
        None,
    );
    let file = home.file(".pgpass", &lines);
    expect(&with(name), None);
    fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
    expect(&with(name), Some("chmod 600"));
}
