//! Where a process's replicas listen.

use std::{fmt, str::FromStr};

use http::uri::Authority;

const MAX_NAMES: usize = 64;

/// One or more `host:port`, separated by commas. A host name stands for every address that it has.
#[derive(Clone, Debug)]
pub struct Address(pub(crate) Vec<Authority>);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split(',').count() > MAX_NAMES {
            return Err(format!("the limit is {MAX_NAMES} addresses"));
        }
        let is_whole = |name: &Authority| {
            name.port().is_some() && !name.host().is_empty() && !name.as_str().contains('@')
        };
        let mut names = Vec::new();
        for part in text.split(',').map(str::trim) {
            let name =
                part.parse().ok().filter(is_whole).ok_or_else(|| format!("{part:?} is not host:port"))?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(Self(names))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.0.iter().map(Authority::as_str)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_list_and_names_the_part_that_is_wrong() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.to_string());
        assert_eq!(read("a.svc.:1, [::1]:2,A.svc.:1"), Ok("a.svc.:1,[::1]:2".into()));
        for wrong in ["", "host", ":80", "host:65536", "http://host:1", "me@host:1", "host:1/path"] {
            assert_eq!(read(&format!("good:1,{wrong}")), Err(format!("{wrong:?} is not host:port")));
        }
        assert_eq!(read(&"a:1,".repeat(65)), Err("the limit is 64 addresses".into()));
    }
}
