//! Keeping secrets out of errors. Servers quote the request, and people do paste a secret into the wrong key.

use url::form_urlencoded;

/// `text` without `secrets`, in any case, as they are or escaped for a form.
pub fn without(text: &str, secrets: &[&str]) -> String {
    // Marking before replacing leaves nothing of a secret that holds or overlaps another.
    let lower = text.to_ascii_lowercase();
    let mut hidden = vec![false; text.len()];
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        for form in [(*secret).to_owned(), form_urlencoded::byte_serialize(secret.as_bytes()).collect()] {
            for (start, found) in lower.match_indices(&form.to_ascii_lowercase()) {
                hidden[start..start + found.len()].fill(true);
            }
        }
    }
    let mut shown = String::new();
    for (at, letter) in text.char_indices() {
        if !hidden[at] {
            shown.push(letter);
        } else if at == 0 || !hidden[at - 1] {
            shown.push_str("[secret]");
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_in_any_case_escaped_or_overlapping() {
        assert_eq!(without("é 'ab&cd' 'AB%26CD'", &["", "b", "aB&cd"]), "é '[secret]' '[secret]'");
    }
}
