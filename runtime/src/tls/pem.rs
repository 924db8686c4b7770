//! PEM files. No error quotes one, since it may hold a key.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

#[derive(PartialEq)]
pub(crate) struct Pem {
    path: PathBuf,
    text: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let mut pem = Self { path: path.into(), text: Vec::new() };
        let read = fs::metadata(path).and_then(|metadata| {
            // Opening a pipe would wait for ever.
            if !metadata.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut pem.text)
        });
        match read {
            Ok(length) if length as u64 > MAX_BYTES => Err(pem.error("it is larger than the limit of 1 MiB")),
            Ok(_) => Ok(pem),
            Err(error) => Err(pem.error(error)),
        }
    }

    pub fn error(&self, problem: impl ToString) -> FileError {
        FileError { path: self.path.clone(), problem: problem.to_string() }
    }

    fn without_mark(&self) -> &[u8] {
        self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text)
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, FileError> {
        match CertificateDer::pem_slice_iter(self.without_mark()).collect::<Result<Vec<_>, _>>() {
            Ok(none) if none.is_empty() => Err(self.error("it holds no PEM certificate")),
            Ok(certificates) => Ok(certificates),
            Err(_) => Err(self.error("a certificate in it is cut short or damaged")),
        }
    }

    pub fn roots(&self) -> Result<RootCertStore, FileError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.error(error))?;
        }
        Ok(roots)
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, FileError> {
        PrivateKeyDer::from_pem_slice(self.without_mark())
            .map_err(|_| self.error("it holds no whole, unencrypted PEM private key"))
    }
}
