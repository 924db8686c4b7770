//! Keys and certificates in a PKCS#12 (`.pfx`) file, as laid out in RFC 7292.

use std::num::NonZeroU32;

use aws_lc_rs::hmac;

use super::{
    Contents,
    Problem::{self, Malformed, Password, Unsupported},
    ber::{EXPLICIT, IMPLICIT, OCTETS, Reader, SEQUENCE},
    encryption::{self, NIST, Passphrase, Purpose, RSADSI},
};

const SHA1: &[u8] = &[0x2b, 0x0e, 0x03, 0x02, 0x1a];

pub(super) fn read(bytes: &[u8], password: Passphrase<'_>) -> Result<Contents, Problem> {
    match unlock(bytes, &password) {
        Err(Password) if password.is_empty() => unlock(bytes, &password.absent()),
        outcome => outcome,
    }
}

fn unlock(bytes: &[u8], password: &Passphrase<'_>) -> Result<Contents, Problem> {
    let mut file = Reader::new(bytes).enter(SEQUENCE)?;
    if file.number()? != 3 {
        return Err(Malformed);
    }
    let body = open(file.enter(SEQUENCE)?, password)?;
    if file.next_tag().is_some() {
        verify(file.enter(SEQUENCE)?, &body, password)?;
    }
    let (mut safes, mut contents) = (Reader::new(&body).enter(SEQUENCE)?, Contents::default());
    while safes.next_tag().is_some() {
        let safe = open(safes.enter(SEQUENCE)?, password)?;
        let mut bags = Reader::new(&safe).enter(SEQUENCE)?;
        while bags.next_tag().is_some() {
            take(bags.enter(SEQUENCE)?, password, &mut contents)?;
        }
    }
    Ok(contents)
}

/// The bytes in a `ContentInfo`, plain or encrypted.
fn open(mut info: Reader<'_>, password: &Passphrase<'_>) -> Result<Vec<u8>, Problem> {
    match (info.oid()?.strip_prefix(RSADSI), info.enter(EXPLICIT)?) {
        (Some([1, 7, 1]), mut plain) => plain.bytes(OCTETS),
        (Some([1, 7, 6]), mut encrypted) => {
            let mut data = encrypted.enter(SEQUENCE)?;
            let (_version, mut content) = (data.number()?, data.enter(SEQUENCE)?);
            let (_kind, algorithm) = (content.oid()?, content.enter(SEQUENCE)?);
            encryption::decrypt(algorithm, content.bytes(IMPLICIT)?, password)
        }
        _ => Err(Unsupported("kind of protection")),
    }
}

fn take(mut bag: Reader<'_>, password: &Passphrase<'_>, contents: &mut Contents) -> Result<(), Problem> {
    let (kind, mut value) = (bag.oid()?.strip_prefix(RSADSI), bag.enter(EXPLICIT)?);
    match kind {
        Some([1, 12, 10, 1, 1]) => contents.keys.push(value.rest().to_vec().into()),
        Some([1, 12, 10, 1, 2]) => contents.keys.push(encryption::private_key(&mut value, password)?.into()),
        Some([1, 12, 10, 1, 3]) => {
            let mut certificate = value.enter(SEQUENCE)?;
            let (_format, mut der) = (certificate.oid()?, certificate.enter(EXPLICIT)?);
            contents.certificates.push(der.bytes(OCTETS)?);
        }
        _ => {}
    }
    Ok(())
}

/// Checks the `MacData`, which is what tells a wrong password for certain.
fn verify(mut mac: Reader<'_>, body: &[u8], password: &Passphrase<'_>) -> Result<(), Problem> {
    let mut info = mac.enter(SEQUENCE)?;
    let (oid, expected) = (info.enter(SEQUENCE)?.oid()?, info.bytes(OCTETS)?);
    let algorithm = match oid.strip_prefix(NIST) {
        None if oid == SHA1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        Some([2, 1]) => hmac::HMAC_SHA256,
        Some([2, 2]) => hmac::HMAC_SHA384,
        Some([2, 3]) => hmac::HMAC_SHA512,
        _ => return Err(Unsupported("integrity check")),
    };
    let (salt, hash) = (mac.bytes(OCTETS)?, algorithm.digest_algorithm());
    let rounds = if mac.next_tag().is_some() { password.rounds(&mut mac)? } else { NonZeroU32::MIN };
    let key = encryption::derive(hash, &password.wide, &salt, rounds, Purpose::Mac, hash.output_len());
    hmac::verify(&hmac::Key::new(algorithm, &key), body, &expected).map_err(|_| Password)
}
