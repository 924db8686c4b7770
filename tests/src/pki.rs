//! A CA, and folders laid out as the kubelet lays out a TLS Secret.

use std::{fs, os::unix::fs::symlink, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// The text of `tls.crt`, `tls.key` and `ca.crt`.
#[derive(Clone)]
pub struct Secret {
    pub certificate: String,
    pub key: String,
    pub authorities: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// For a role such as `gateway`.
    pub fn issue(&self, role: &str) -> Secret {
        self.issue_until(&format!("{role}.cloudgate"), 2200)
    }

    /// Valid until the start of `year`.
    pub fn issue_until(&self, name: &str, year: i32) -> Secret {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).unwrap().pem();
        Secret { certificate, key: key.serialize_pem(), authorities: self.pem() }
    }
}

impl Secret {
    pub fn trusting(self, authorities: &[&Authority]) -> Self {
        Self { authorities: authorities.iter().map(|authority| authority.pem()).collect(), ..self }
    }

    pub fn mount(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        self.replace(folder.path());
        for name in ["tls.crt", "tls.key", "ca.crt"] {
            symlink(format!("..data/{name}"), folder.path().join(name)).unwrap();
        }
        folder
    }

    /// Writes a new version beside the old, and swaps the link that the three files go through.
    pub fn replace(&self, folder: &Path) {
        let version = TempDir::new_in(folder).unwrap().keep();
        for (name, text) in
            [("tls.crt", &self.certificate), ("tls.key", &self.key), ("ca.crt", &self.authorities)]
        {
            fs::write(version.join(name), text).unwrap();
        }
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    }
}
