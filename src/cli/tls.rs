//! The flags for TLS, between processes and for `--serve`.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use crate::runtime::Error;
use crate::support::diagnostic::Diagnostic;
use crate::support::tls::{Identity, MutualTls};

#[derive(Args)]
pub struct TlsArguments {
    /// Use TLS with this certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", value_hint = ValueHint::FilePath)]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_hint = ValueHint::FilePath)]
    tls_key: Option<PathBuf>,
    /// The authority that has signed the certificates of all the hosts
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_hint = ValueHint::FilePath)]
    tls_ca: Option<PathBuf>,
}

impl TlsArguments {
    pub fn identity(&self) -> Result<Option<Identity>, Error> {
        let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        Identity::read(certificate, key).map(Some).map_err(Error::Data)
    }

    pub fn between_hosts(&self) -> Result<Option<MutualTls>, Error> {
        let Some(identity) = self.identity()? else { return Ok(None) };
        let Some(authority) = &self.tls_ca else {
            let error = Diagnostic::new("with `--hosts`, `--tls-cert` needs `--tls-ca`");
            return Err(Error::wrong_program(
                error.help("give the certificate of the authority that signed those of the hosts"),
            ));
        };
        identity.mutual(authority).map(Some).map_err(Error::Data)
    }
}
