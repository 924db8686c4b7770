//! What must hold of the reader of certificate files, whatever the input.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target fails")]

use aws_lc_rs::signature::KeyPair;

use super::Certificate;

/// That of the files among the inputs.
const PASSWORD: &str = " pässword 1";
/// Keeps a run short, and is enough for those files.
const ITERATIONS: u32 = 100;

/// A PEM or PKCS#12 file. Says whether it was taken.
pub fn certificate(input: &[u8]) -> bool {
    let open = |password| Certificate::parse(input, password, ITERATIONS);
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

#[test]
fn certificate_holds_on_seeded_inputs() {
    cloudgate_fuzz::replay("certificate", 300, certificate);
}

#[test]
fn the_iterations_of_all_keys_in_a_file_count_together() {
    let pkcs12 = include_bytes!("../../../../../tests/fixtures/credentials/aes.pfx");
    let pem = include_bytes!("../../../../../tests/fixtures/credentials/encrypted.pem");
    let problem = |file: &[u8], limit| Certificate::parse(file, PASSWORD, limit).err().unwrap_or_default();
    assert_eq!(problem(pkcs12, 3 * 2048), "");
    assert!(problem(pkcs12, 3 * 2048 - 1).contains("limit on iterations"));
    assert_eq!(problem(pem, 2048), "");
    assert!(problem(&pem.repeat(2), 2 * 2048 - 1).contains("limit on iterations"));
}
