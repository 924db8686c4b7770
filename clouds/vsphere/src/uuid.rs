//! A VM's BIOS UUID, and the provider ID that is made of it.

use std::fmt;

const SCHEME: &str = "vsphere://";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// In any letter case, with or without dashes.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim().replace('-', "");
        (digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(())?;
        Some(Self(u128::from_str_radix(&digits, 16).ok()?.to_be_bytes()))
    }

    /// Stock takes a bare UUID too.
    pub fn of_provider_id(id: &str) -> Option<Self> {
        Self::parse(id.strip_prefix(SCHEME).unwrap_or(id))
    }

    pub fn provider_id(self) -> String {
        format!("{SCHEME}{self}")
    }

    /// With the bytes of the first three groups reversed, as many guests read it from their firmware.
    pub fn swapped(mut self) -> Self {
        for group in [0..4, 4..6, 6..8] {
            self.0[group].reverse();
        }
        self
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, byte)| {
            write!(formatter, "{}{byte:02x}", if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_uuid_is_a_provider_id_and_it_has_two_byte_orders() {
        let uuid = Uuid::of_provider_id("vsphere://421A0B2C-3D4E-5F60-7182-93A4B5C6D7E8 ").unwrap();
        assert_eq!(uuid.provider_id(), "vsphere://421a0b2c-3d4e-5f60-7182-93a4b5c6d7e8");
        assert_eq!(uuid.swapped().to_string(), "2c0b1a42-4e3d-605f-7182-93a4b5c6d7e8");
        for other in
            ["vsphere://", "vsphere://node-1", &format!("openstack:///{uuid}"), &format!("+{:031}", 1)]
        {
            assert_eq!(Uuid::of_provider_id(other), None, "{other}");
        }
    }
}
