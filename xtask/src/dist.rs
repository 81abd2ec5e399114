//! The tarball of a release. Its folders are those of `/usr/local`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rowtide_servers::command::{cargo, checkout, output, run};

/// Each with the arguments that print it.
const MANUALS: [(&str, &[&str]); 4] = [
    ("man/man1/rowtide.1", &["manual"]),
    (
        "bash-completion/completions/rowtide",
        &["completions", "bash"],
    ),
    (
        "fish/vendor_completions.d/rowtide.fish",
        &["completions", "fish"],
    ),
    ("zsh/site-functions/_rowtide", &["completions", "zsh"]),
];
const LIBC: [&str; 4] = ["linux-vdso", "ld-linux", "libc.so", "libm.so"];

pub fn build(target: &Path) -> Result<()> {
    // The package alone, as `cargo install` builds it.
    run(cargo().args(["build", "--release", "--locked", "--bin", "rowtide"]))?;
    let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let (name, dist) = (
        format!("rowtide-{version}-{machine}-linux"),
        target.join("dist"),
    );
    let root = dist.join(&name);
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    let (program, docs) = (root.join("bin/rowtide"), root.join("share/doc/rowtide"));
    fs::create_dir_all(root.join("bin"))?;
    let built = target.join("release/rowtide");
    run(Command::new("strip").arg(built).arg("-o").arg(&program))?;
    for library in output(Command::new("ldd").arg(&program))?.lines() {
        let is_libc = LIBC.iter().any(|name| library.contains(name));
        ensure!(is_libc, "the program needs {}", library.trim());
    }

    for (path, arguments) in MANUALS {
        let path = root.join("share").join(path);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        fs::write(path, output(Command::new(&program).args(arguments))?)?;
    }
    fs::create_dir_all(&docs)?;
    let copied = ["LICENSE", "README.md", "docker", "docs"].map(|it| checkout().join(it));
    run(Command::new("cp").arg("-R").args(copied).arg(docs))?;

    let tarball = dist.join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .args([
            "--owner=0",
            "--group=0",
            "--mode=go-w",
            "--sort=name",
            "-czf",
        ])
        .arg(&tarball)
        .arg("-C")
        .arg(&dist)
        .arg(name))?;
    println!("{}", tarball.display());
    Ok(())
}
