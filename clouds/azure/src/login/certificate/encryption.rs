//! Password-based encryption: PBES2 (RFC 8018), and the older schemes of PKCS#12 (RFC 7292).

use std::{cell::Cell, num::NonZeroU32};

use aws_lc_rs::{
    cipher::{self, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey},
    digest::{self, digest},
    pbkdf2,
};
use des::{
    TdesEde3,
    cipher::{BlockCipherDecrypt, KeyInit, consts::U8},
};
use rc2::Rc2;

use super::{
    Problem::{self, Malformed, Password, Rounds, Unsupported},
    ber::{INTEGER, OCTETS, Reader, SEQUENCE},
};

/// 1.2.840.113549, under which the PKCS standards have their object identifiers.
pub const RSADSI: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d];
/// 2.16.840.1.101.3.4, likewise for AES and SHA-2.
pub const NIST: &[u8] = &[0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04];
/// For all the keys of one file. Far above what any tool writes, so that a damaged count cannot stall the process.
pub const MOST_ROUNDS: u32 = 6_000_000;

/// What a key is derived for, numbered as in RFC 7292, appendix B.3.
#[derive(Clone, Copy)]
pub enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

pub struct Passphrase<'a> {
    text: &'a str,
    /// As PKCS#12 hashes it: UTF-16, with a zero at the end.
    pub wide: Vec<u8>,
    rounds_left: Cell<u32>,
}

impl<'a> Passphrase<'a> {
    pub fn new(text: &'a str, rounds: u32) -> Self {
        Self {
            text,
            wide: text.encode_utf16().chain([0]).flat_map(u16::to_be_bytes).collect(),
            rounds_left: rounds.into(),
        }
    }

    /// Some tools hash "no password" as no bytes at all, which is not the same as an empty one.
    pub fn absent(self) -> Self {
        Self { wide: Vec::new(), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Reads an iteration count, and takes it from what is left for the file.
    pub(super) fn rounds(&self, reader: &mut Reader<'_>) -> Result<NonZeroU32, Problem> {
        let rounds = u32::try_from(reader.number()?).map_err(|_| Rounds)?;
        self.rounds_left.set(self.rounds_left.get().checked_sub(rounds).ok_or(Rounds)?);
        NonZeroU32::new(rounds).ok_or(Malformed)
    }
}

/// Opens an `EncryptedPrivateKeyInfo`.
pub(super) fn private_key(reader: &mut Reader<'_>, password: &Passphrase<'_>) -> Result<Vec<u8>, Problem> {
    let mut info = reader.enter(SEQUENCE)?;
    decrypt(info.enter(SEQUENCE)?, info.bytes(OCTETS)?, password)
}

pub(super) fn decrypt(
    mut algorithm: Reader<'_>,
    data: Vec<u8>,
    password: &Passphrase<'_>,
) -> Result<Vec<u8>, Problem> {
    let (scheme, mut parameters) = (algorithm.oid()?.strip_prefix(RSADSI), algorithm.enter(SEQUENCE)?);
    let key_length = match scheme {
        Some([1, 5, 13]) => return pbes2(parameters, data, password),
        Some([1, 12, 1, 3]) => 24,
        Some([1, 12, 1, 6]) => 5,
        _ => return Err(Unsupported("cipher")),
    };
    let (salt, rounds) = (parameters.bytes(OCTETS)?, password.rounds(&mut parameters)?);
    let derive = |purpose, length| {
        derive(&digest::SHA1_FOR_LEGACY_USE_ONLY, &password.wide, &salt, rounds, purpose, length)
    };
    let (key, iv) = (derive(Purpose::Key, key_length), derive(Purpose::Iv, 8));
    match key_length {
        5 => cbc(&Rc2::new_with_eff_key_len(&key, 40), &iv, &data),
        _ => cbc(&TdesEde3::new_from_slice(&key).map_err(|_| Malformed)?, &iv, &data),
    }
}

fn pbes2(
    mut parameters: Reader<'_>,
    mut data: Vec<u8>,
    password: &Passphrase<'_>,
) -> Result<Vec<u8>, Problem> {
    let (mut function, mut scheme) = (parameters.enter(SEQUENCE)?, parameters.enter(SEQUENCE)?);
    if function.oid()?.strip_prefix(RSADSI) != Some(&[1, 5, 12]) {
        return Err(Unsupported("key derivation"));
    }
    let mut settings = function.enter(SEQUENCE)?;
    let (salt, rounds) = (settings.bytes(OCTETS)?, password.rounds(&mut settings)?);
    if settings.next_tag() == Some(INTEGER) {
        // The key's length, which the cipher implies.
        settings.number()?;
    }
    let hash = settings.next_tag().map(|_| settings.enter(SEQUENCE)?.oid()).transpose()?;
    let hash = match hash.map(|oid| oid.strip_prefix(RSADSI)) {
        None | Some(Some([2, 7])) => pbkdf2::PBKDF2_HMAC_SHA1,
        Some(Some([2, 9])) => pbkdf2::PBKDF2_HMAC_SHA256,
        Some(Some([2, 10])) => pbkdf2::PBKDF2_HMAC_SHA384,
        Some(Some([2, 11])) => pbkdf2::PBKDF2_HMAC_SHA512,
        _ => return Err(Unsupported("key derivation")),
    };
    let (aes, mut key) = match scheme.oid()?.strip_prefix(NIST) {
        Some([1, 2]) => (&cipher::AES_128, vec![0; 16]),
        Some([1, 22]) => (&cipher::AES_192, vec![0; 24]),
        Some([1, 42]) => (&cipher::AES_256, vec![0; 32]),
        _ => return Err(Unsupported("cipher")),
    };
    let iv: [u8; 16] = scheme.bytes(OCTETS)?.try_into().map_err(|_| Malformed)?;
    pbkdf2::derive(hash, rounds, &salt, password.text.as_bytes(), &mut key);
    let key = UnboundCipherKey::new(aes, &key).and_then(PaddedBlockDecryptingKey::cbc_pkcs7);
    let plain = key.and_then(|key| key.decrypt(&mut data, DecryptionContext::Iv128(iv.into())));
    plain.map(|plain| plain.to_vec()).map_err(|_| Password)
}

fn cbc(cipher: &impl BlockCipherDecrypt<BlockSize = U8>, iv: &[u8], data: &[u8]) -> Result<Vec<u8>, Problem> {
    let (blocks, []) = data.as_chunks::<8>() else { return Err(Malformed) };
    let (mut plain, mut previous) = (Vec::new(), iv);
    for block in blocks {
        let mut opened = (*block).into();
        cipher.decrypt_block(&mut opened);
        plain.extend(opened.iter().zip(previous).map(|(byte, mask)| byte ^ mask));
        previous = block;
    }
    let padding = plain.last().copied().filter(|padding| (1..=8).contains(padding)).ok_or(Password)?;
    plain.strip_suffix(vec![padding; padding.into()].as_slice()).map(Vec::from).ok_or(Password)
}

/// The key derivation of RFC 7292, appendix B.2.
pub fn derive(
    hash: &'static digest::Algorithm,
    password: &[u8],
    salt: &[u8],
    rounds: NonZeroU32,
    purpose: Purpose,
    length: usize,
) -> Vec<u8> {
    let block = hash.block_len();
    let filled = |bytes: &[u8]| {
        Vec::from_iter(bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)))
    };
    let (mut input, mut output) = ([filled(salt), filled(password)].concat(), Vec::new());
    while output.len() < length {
        let first = digest(hash, &[vec![purpose as u8; block], input.clone()].concat());
        let part = (1..rounds.get()).fold(first, |part, _| digest(hash, part.as_ref()));
        output.extend(part.as_ref());
        let addend = Vec::from_iter(part.as_ref().iter().copied().cycle().take(block));
        for chunk in input.chunks_mut(block) {
            let mut carry = 1;
            for (byte, added) in chunk.iter_mut().zip(&addend).rev() {
                [carry, *byte] = (u16::from(*byte) + u16::from(*added) + u16::from(carry)).to_be_bytes();
            }
        }
    }
    output.truncate(length);
    output
}
