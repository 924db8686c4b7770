//! As much of ASN.1's Basic Encoding Rules as key files use.

use super::Problem::{self, Deep, Malformed};

pub const INTEGER: u8 = 0x02;
pub const OCTETS: u8 = 0x04;
const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
/// `[0] IMPLICIT`, of a primitive type.
pub const IMPLICIT: u8 = 0x80;
/// `[0] EXPLICIT`.
pub const EXPLICIT: u8 = 0xa0;
const CONSTRUCTED: u8 = 0x20;
pub const MAX_DEPTH: u8 = 24;

/// The values that are left at one level.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn next_tag(self) -> Option<u8> {
        self.0.first().copied()
    }

    /// Steps over the next value, and gives a reader of what is in it.
    pub fn enter(&mut self, tag: u8) -> Result<Self, Problem> {
        let (found, inside) = self.value(0)?;
        (found == tag).then_some(Self(inside)).ok_or(Malformed)
    }

    pub fn oid(&mut self) -> Result<&'a [u8], Problem> {
        self.enter(OID).map(Self::rest)
    }

    pub fn number(&mut self) -> Result<usize, Problem> {
        big_endian(self.enter(INTEGER)?.0).ok_or(Malformed)
    }

    /// A string of bytes, which streaming writers cut into pieces.
    pub fn bytes(&mut self, tag: u8) -> Result<Vec<u8>, Problem> {
        if self.next_tag() == Some(tag) {
            return Ok(self.enter(tag)?.0.to_vec());
        }
        let (mut pieces, mut bytes) = (self.enter(tag | CONSTRUCTED)?, Vec::new());
        while pieces.next_tag().is_some() {
            bytes.extend(pieces.enter(OCTETS)?.0);
        }
        Ok(bytes)
    }

    fn value(&mut self, depth: u8) -> Result<(u8, &'a [u8]), Problem> {
        let (&[tag, first], rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        let parts = match first {
            ..0x80 => rest.split_at_checked(first.into()),
            // No length is given: the value runs up to two zero bytes at its own level.
            0x80 if depth < MAX_DEPTH => {
                let mut children = Self(rest);
                while !children.0.starts_with(&[0, 0]) {
                    children.value(depth + 1)?;
                }
                rest.get(..rest.len() - children.0.len()).zip(children.0.get(2..))
            }
            0x80 => return Err(Deep),
            _ => rest
                .split_at_checked((first & 0x7f).into())
                .and_then(|(length, rest)| rest.split_at_checked(big_endian(length)?)),
        };
        let (inside, after) = parts.ok_or(Malformed)?;
        self.0 = after;
        Ok((tag, inside))
    }
}

fn big_endian(bytes: &[u8]) -> Option<usize> {
    bytes.iter().try_fold(0usize, |number, byte| number.checked_mul(256)?.checked_add((*byte).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_values_of_no_stated_length_and_strings_in_pieces() {
        let bytes = [0x30, 0x80, 0x24, 0x80, 4, 2, 0, 0, 4, 1, 7, 0, 0, 2, 2, 8, 0, 0, 0];
        let mut sequence = Reader::new(&bytes).enter(SEQUENCE).unwrap();
        assert_eq!((sequence.bytes(OCTETS), sequence.number()), (Ok(vec![0, 0, 7]), Ok(2048)));
        assert_eq!(Reader::new(&[0x30, 0x80].repeat(100_000)).enter(SEQUENCE).err(), Some(Deep));
    }
}
