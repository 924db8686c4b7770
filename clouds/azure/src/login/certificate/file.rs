//! The keys and certificates in a PEM or PKCS#12 (`.pfx`) file.

use p12_keystore::{Pkcs12Archive, Pkcs12Limits, error::Error as Pkcs12Error};
use pkcs8::EncryptedPrivateKeyInfoRef;
use secrecy::SecretSlice;

/// For all the keys of one file. It is far above what any tool writes, and keeps a damaged count from stalling the process.
pub const MAX_ITERATIONS: u32 = 6_000_000;

const PEM_BEGIN: &str = "-----BEGIN ";

/// What a file holds, as DER.
#[derive(Default)]
pub struct Contents {
    pub keys: Vec<SecretSlice<u8>>,
    pub certificates: Vec<Vec<u8>>,
}

/// Why a file cannot be opened. The libraries' own messages are left out, since they can quote it.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it is not a valid PEM or PKCS#12 file")]
    Malformed,
    #[error("a PEM block has no end")]
    CutShort,
    #[error("aadClientCertPassword does not unlock it")]
    Password,
    #[error("cloudgate does not support its key's old PEM encryption; convert it to PKCS#8")]
    OldPemEncryption,
    #[error("cloudgate does not support its encryption; export it again with AES-256 and SHA-256")]
    Unsupported,
    #[error("its key derivation is not PBKDF2, or passes the limit on iterations")]
    KeyDerivation,
}

pub fn read(bytes: &[u8], password: &str, max_iterations: u32) -> Result<Contents, Problem> {
    let text = String::from_utf8_lossy(bytes);
    if text.contains(PEM_BEGIN) {
        read_pem(&text, password, max_iterations)
    } else {
        read_pkcs12(bytes, password, max_iterations)
    }
}

fn read_pkcs12(bytes: &[u8], password: &str, max_iterations: u32) -> Result<Contents, Problem> {
    let limits = Pkcs12Limits::default().max_kdf_cost(max_iterations.into()).allow_scrypt(false);
    let archive =
        Pkcs12Archive::from_pkcs12_with_limits(bytes, password, &limits).map_err(|error| match error {
            Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError | Pkcs12Error::Pkcs5Error(_) => {
                Problem::Password
            }
            Pkcs12Error::InvalidParameters => Problem::KeyDerivation,
            Pkcs12Error::UnsupportedEncryptionScheme | Pkcs12Error::UnsupportedMacAlgorithm => {
                Problem::Unsupported
            }
            _ => Problem::Malformed,
        })?;
    Ok(Contents {
        keys: archive.keys.iter().map(|bag| bag.key.as_der().to_vec().into()).collect(),
        certificates: archive.certs.iter().map(|bag| bag.cert.as_der().to_vec()).collect(),
    })
}

fn read_pem(text: &str, password: &str, max_iterations: u32) -> Result<Contents, Problem> {
    if text.contains("Proc-Type:") {
        return Err(Problem::OldPemEncryption);
    }
    let blocks = pem::parse_many(text).map_err(|_| Problem::Malformed)?;
    if blocks.len() < text.matches(PEM_BEGIN).count() {
        return Err(Problem::CutShort);
    }
    let mut iterations_left = max_iterations;
    let mut contents = Contents::default();
    for block in blocks {
        match block.tag() {
            "CERTIFICATE" => contents.certificates.push(block.into_contents()),
            "ENCRYPTED PRIVATE KEY" => {
                contents.keys.push(decrypt(block.contents(), password, &mut iterations_left)?)
            }
            tag if tag.ends_with("PRIVATE KEY") => contents.keys.push(block.into_contents().into()),
            _ => {}
        }
    }
    Ok(contents)
}

fn decrypt(der: &[u8], password: &str, iterations_left: &mut u32) -> Result<SecretSlice<u8>, Problem> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| Problem::Unsupported)?;
    let scheme = encrypted.encryption_algorithm.pbes2().ok_or(Problem::Unsupported)?;
    let derivation = scheme.kdf.pbkdf2().ok_or(Problem::KeyDerivation)?;
    *iterations_left =
        iterations_left.checked_sub(derivation.iteration_count).ok_or(Problem::KeyDerivation)?;
    let key = encrypted.decrypt(password).map_err(|_| Problem::Password)?;
    Ok(key.as_bytes().to_vec().into())
}
