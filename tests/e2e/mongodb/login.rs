//! Passwords, certificates and the fewest rights, on a server that insists on all of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rowtide_kit::bson::doc;
use rowtide_kit::servers::Folder;
use rowtide_kit::{MongoDatabase, wait_until};

use super::{Printer, numbered, outline, own_server};
use crate::postgres::login::Certificate;
use crate::rowtide;

#[test]
fn logs_in_over_tls_with_the_fewest_rights_and_names_what_is_wrong() {
    let folder = Folder::new("keys").unwrap();
    let file = |name: &str, content: &[u8]| {
        fs::write(folder.join(name), content).unwrap();
        fs::set_permissions(folder.join(name), Permissions::from_mode(0o600)).unwrap();
        folder.join(name).display().to_string()
    };
    let [authority, stranger] = ["ours", "theirs"].map(|it| Certificate::new(it, None).unwrap());
    let issue = |name: &str| {
        let certificate = Certificate::new(name, Some(&authority)).unwrap();
        file(name, &[certificate.pem(), certificate.key_pem()].concat())
    };
    let (right, wrong) = (
        file("right", &authority.pem()),
        file("wrong", &stranger.pem()),
    );
    let options = (own_server().arg("--replSet=rs0"))
        .arg(format!("--keyFile={}", file("key", b"0123456789")))
        .arg("--tlsMode=requireTLS")
        .arg(format!("--tlsCertificateKeyFile={}", issue("localhost")))
        .arg(format!("--tlsCAFile={right}"))
        .arg("--tlsAllowConnectionsWithoutCertificates")
        .parameter("scramSHA256IterationCount", "5000");
    let server = options.start_as_it_is().unwrap();
    let (host, tls) = (
        format!("localhost:{}", server.port()),
        format!("tlsCAFile={right}"),
    );
    let first = MongoDatabase::create_at(&format!("mongodb://{host}/?directConnection=true&{tls}"));
    first.admin(doc! {"replSetInitiate": {"_id": "rs0", "members": [{"_id": 0, "host": &host}]}});
    let root = doc! {"createUser": "root", "pwd": "root", "roles": ["root"]};
    wait_until("a primary", || first.try_in("admin", root.clone()).is_ok());

    let db = MongoDatabase::named(
        &format!("mongodb://root:root@{host}/?authSource=admin&{tls}"),
        "shop",
    );
    db.insert("c", numbered([1]));
    db.insert("secret", numbered([1]));
    let privileges = [
        doc! {"resource": {"db": "shop", "collection": "c"}, "actions": ["find", "changeStream", "collStats"]},
        doc! {"resource": {"db": "shop", "collection": ""}, "actions": ["listCollections"]},
    ];
    db.run(doc! {"createRole": "narrow", "privileges": &privileges[..], "roles": []});
    db.run(doc! {"createUser": "app", "pwd": "hunter2/@", "roles": ["narrow"]});
    db.admin(doc! {"createUser": "all", "pwd": "hunter2", "roles": ["readAnyDatabase"]});
    let subject = doc! {"createUser": "CN=app", "roles": [{"role": "read", "db": "shop"}]};
    db.try_in("$external", subject).unwrap();

    let app = format!("mongodb://app:hunter2%2F%40@{host}/shop");
    let printer = Printer::new(&format!("{app}?{tls}")).set("tables", "c");
    assert_eq!(outline(&printer.catch_up()), "r1");
    let mut running = printer.command("run").spawn();
    db.update("c", 1, doc! {"$set": {"v": 1}});
    running.wait_until("the update", |it| outline(&it.json_lines()) == "u1");
    assert!(
        printer
            .command("status")
            .succeed()
            .stdout
            .contains("streaming")
    );
    running.terminate();
    assert!(
        printer
            .command("status")
            .succeed()
            .stdout
            .contains("stopped")
    );

    let outage = doc! {"failCommands": ["saslContinue"], "errorCode": 91};
    db.admin(doc! {"configureFailPoint": "failCommand", "mode": "alwaysOn", "data": outage});
    let mut running = printer.command("run").spawn();
    running.wait_for_log("MongoDB has broken off");
    running.kill();
    db.admin(doc! {"configureFailPoint": "failCommand", "mode": "off"});

    let x509 = format!(
        "authMechanism=MONGODB-X509&tlsCertificateKeyFile={}",
        issue("app")
    );
    let quickly = "serverSelectionTimeoutMS=1000";
    for (url, refusal) in [
        (format!("mongodb://all:hunter2@{host}/?{tls}"), None),
        (format!("mongodb://{host}/shop?{tls}&{x509}"), None),
        (format!("{app}?{tls}"), Some("the role `read`")),
        (
            format!("mongodb://{host}/shop?{tls}"),
            Some("the role `read`"),
        ),
        (
            format!("mongodb://all:hunter2@{host}/shop?{tls}"),
            Some("authSource=admin"),
        ),
        (
            format!("{app}?tlsCAFile={wrong}&{quickly}"),
            Some("certificate verify failed"),
        ),
        (
            format!("{app}?{tls}&{quickly}").replace("localhost", "127.0.0.1"),
            Some("certificate verify failed"),
        ),
        (format!("{app}?{quickly}"), Some("tls=true")),
        (format!("{app}?tlsCAFile={right}.none"), Some("PEM files")),
    ] {
        let exit = rowtide().args(["run", &url, "--once"]).finish();
        assert!(!exit.stderr.contains("hunter2"), "{}", exit.stderr);
        match refusal {
            None => assert_eq!(outline(&exit.expect_code(0).json_lines()), "r1 r1"),
            Some(refusal) => assert_ne!(exit.expect_log(refusal).code(), 0),
        }
    }
}
