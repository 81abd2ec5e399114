//! TLS, with the modes of the `mysql` client.

use std::sync::Mutex;

use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;
use rowtide_model::{Error, Result, lock};

/// Each asks for more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone, Debug)]
pub struct Tls {
    pub mode: Mode,
    /// The file of the authorities to trust in place of the system's.
    pub roots: Option<String>,
    /// The files of our certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    /// Options with nothing set but TLS. Their copies share a connector, which takes 15 ms to make.
    pub fn builder(&self) -> Result<OptsBuilder> {
        static LATEST: Mutex<Option<Opts>> = Mutex::new(None);
        let (wanted, mut latest) = (self.options()?, lock(&LATEST));
        latest.take_if(|latest| latest.ssl_opts() != wanted.as_ref());
        let latest = latest.get_or_insert_with(|| OptsBuilder::default().ssl_opts(wanted).into());
        Ok(OptsBuilder::from_opts(latest.clone()))
    }

    /// The files are read for each connection, since they may have been renewed.
    fn options(&self) -> Result<Option<SslOpts>> {
        if self.mode == Mode::Disabled {
            return Ok(None);
        }
        let roots = self
            .roots
            .iter()
            .map(|path| Ok(read("ssl-ca", path)?.into()));
        let identity = self.identity.as_ref().map(|(certificate, key)| {
            let archive = archive(&read("ssl-cert", certificate)?, &read("ssl-key", key)?);
            let archive = archive.map_err(|cause| {
                Error::usage("cannot use ssl-cert and ssl-key")
                    .because(cause)
                    .help("give a certificate and its key, in PEM and without a passphrase")
            })?;
            Ok(ClientIdentity::new(archive.into()))
        });
        let options = SslOpts::default()
            .with_root_certs(roots.collect::<Result<_>>()?)
            .with_disable_built_in_roots(self.roots.is_some())
            .with_client_identity(identity.transpose()?)
            .with_danger_accept_invalid_certs(self.mode < Mode::VerifyCa)
            .with_danger_skip_domain_validation(self.mode < Mode::VerifyIdentity);
        Ok(Some(options))
    }
}

fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|cause| Error::usage(format!("cannot read {parameter} {path}")).because(cause))
}

/// The driver takes an identity only as PKCS #12.
fn archive(certificates: &[u8], key: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let mut chain = Stack::new()?;
    for issuer in X509::stack_from_pem(certificates)?.into_iter().skip(1) {
        chain.push(issuer)?;
    }
    let key = PKey::private_key_from_pem_passphrase(key, b"")?;
    let certificate = X509::from_pem(certificates)?;
    let mut archive = Pkcs12::builder();
    archive.pkey(&key).cert(&certificate).ca(chain);
    archive.build2("")?.to_der()
}
