//! What must hold of the reader of certificate files, whatever the input.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use aws_lc_rs::signature::KeyPair;

use super::{
    Certificate, Passphrase,
    ber::{OCTETS, Reader, SEQUENCE},
};

/// That of the files among the inputs.
const PASSWORD: &str = " pässword 1";
/// Keeps a run short, and is enough for those files.
const ROUNDS: u32 = 100;

/// A PEM or PKCS#12 file. Says whether it was taken.
pub fn certificate(input: &[u8]) -> bool {
    every_encoding_reads_back(input);
    let open = |password| Certificate::parse(input, Passphrase::new(password, ROUNDS));
    match open(PASSWORD) {
        Ok(Certificate { key, own, .. }) => {
            let public = key.public_key().as_ref();
            assert!(own.windows(public.len()).any(|part| part == public));
            // Another password opens it only where none is needed, and then to the same certificate.
            assert!(open("wrong").ok().is_none_or(|other| other.own == own));
            true
        }
        Err(problem) => {
            assert!(
                !problem.contains(PASSWORD.trim()) && problem.len() < 120,
                "it quotes a secret: {problem}"
            );
            false
        }
    }
}

/// Any bytes, written with a length and as a stream of pieces, are read as they were.
fn every_encoding_reads_back(bytes: &[u8]) {
    let with_length = |tag, inside: &[u8]| match u8::try_from(inside.len()) {
        Ok(length @ ..0x80) => [&[tag, length], inside].concat(),
        _ => [&[tag, 0x84], &(inside.len() as u32).to_be_bytes()[..], inside].concat(),
    };
    let streamed = |tag, inside: &[u8]| [&[tag, 0x80], inside, &[0, 0]].concat();
    let size = 1 + usize::from(bytes.last().copied().unwrap_or_default());
    let pieces = Vec::from_iter(bytes.chunks(size).map(|piece| with_length(OCTETS, piece))).concat();
    for string in [with_length(OCTETS, bytes), with_length(0x24, &pieces), streamed(0x24, &pieces)] {
        for whole in [with_length(SEQUENCE, &string), streamed(SEQUENCE, &string)] {
            let read = |encoded| Reader::new(encoded).enter(SEQUENCE)?.bytes(OCTETS);
            assert_eq!(read(&whole).as_deref(), Ok(bytes));
            assert!(read(&whole[..whole.len() - 1]).is_err(), "a file that is cut short was read");
        }
    }
}

#[test]
fn certificate_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("certificate", 300, certificate);
}

#[test]
fn the_rounds_of_all_keys_in_a_file_count_together() {
    let file = include_bytes!("../../../../../tests/fixtures/credentials/aes.pfx");
    let open = |rounds| Certificate::parse(file, Passphrase::new(PASSWORD, rounds)).err();
    assert_eq!(open(3 * 2048), None);
    assert!(
        open(3 * 2048 - 1).unwrap().contains("iteration counts add up to more than the limit of 6000000")
    );
}
