//! The TLS files that the AMQP connection and the management client share.

use std::path::PathBuf;

use crate::error::Error;

/// Makes ring the process's TLS provider, unless the application chose one.
/// With no choice made, rustls panics in a build that has two providers.
pub fn choose_tls_provider() {
    // The ring provider is deprecated for lacking post-quantum ciphers, but the
    // alternative needs a long C build.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// PEM files. They are read at each connect, so a renewed certificate needs no restart.
#[derive(Debug, Clone, Default)]
pub(crate) struct TlsFiles {
    pub(crate) authorities: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    /// The private key's file, or `None` if the key is in the certificate's file.
    pub(crate) key: Option<PathBuf>,
}

impl TlsFiles {
    /// The certificate authorities to trust beside the system's.
    pub(crate) fn read_authorities(&self) -> Result<Option<String>, Error> {
        read(&self.authorities, "AMQP_CA_FILE")
    }

    /// The client's certificate chain and private key, as one PEM text.
    pub(crate) fn read_identity(&self) -> Result<Option<String>, Error> {
        let Some(certificate) = read(&self.certificate, "AMQP_CERT_FILE")? else { return Ok(None) };
        let identity = certificate + "\n" + &read(&self.key, "AMQP_KEY_FILE")?.unwrap_or_default();
        let fault = if !identity.contains("BEGIN CERTIFICATE") {
            "AMQP_CERT_FILE holds no PEM certificate"
        } else if !identity.contains("PRIVATE KEY") {
            "the client certificate has no private key: set AMQP_KEY_FILE to its PEM file"
        } else if identity.contains("BEGIN ENCRYPTED") || identity.contains(",ENCRYPTED") {
            "the client certificate's key is encrypted: decrypt it with `openssl pkey`"
        } else {
            return Ok(Some(identity));
        };
        Err(Error::config(fault))
    }
}

fn read(path: &Option<PathBuf>, variable: &str) -> Result<Option<String>, Error> {
    let text = path.as_ref().map(std::fs::read_to_string).transpose();
    text.map_err(|error| Error::config(format!("cannot read {variable}: {error}")))
}
