//! A private certificate authority, and a server certificate that it has signed.

use std::{path::PathBuf, process::Command};

use tempfile::TempDir;

/// A folder with `ca.pem` and `ca.key`, and `cert.pem` and `key.pem` for 127.0.0.1 and localhost.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn generate() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        certificates.request("-subj /CN=ca -keyout ca.key -out ca.pem");
        certificates.sign("-subj /CN=server -keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1,DNS:localhost");
        certificates
    }

    /// Has the authority sign one more certificate. `options` are those of `openssl req`.
    pub fn sign(&self, options: &str) {
        self.request(&format!(
            "{options} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        ));
    }

    fn request(&self, options: &str) {
        let mut openssl = Command::new("openssl");
        openssl
            .args("req -x509 -newkey rsa:2048 -nodes -days 2".split(' '))
            .args(options.split_whitespace());
        assert!(openssl.current_dir(&self.0).output().unwrap().status.success());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
