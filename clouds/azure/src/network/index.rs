//! Finding the items of a long list without looking at each. Every Service searches the same lists.

/// Positions by the hash of a key, in any case. A caller still checks what it finds.
#[derive(Debug, Default)]
pub struct Index(Vec<(u64, usize)>);

/// FNV-1a. Keys that collide only cost time, and no more than a plain search.
fn hash(key: &[u8]) -> u64 {
    let mix =
        |hash: u64, byte: &u8| (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3);
    key.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

impl Index {
    pub fn of<K: AsRef<[u8]>>(keys: impl Iterator<Item = (K, usize)>) -> Self {
        let mut slots = Vec::from_iter(keys.map(|(key, position)| (hash(key.as_ref()), position)));
        slots.sort_unstable();
        slots.dedup();
        Self(slots)
    }

    /// The items that may have this key, in the list's order.
    pub fn candidates<'a, T>(
        &'a self,
        key: &[u8],
        items: &'a [T],
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let hash = hash(key);
        let from = self.0.iter().skip(self.0.partition_point(|(known, _)| *known < hash));
        from.take_while(move |(known, _)| *known == hash).filter_map(|(_, position)| items.get(*position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_each_match_once_and_in_order_in_any_case() {
        let items = ["b,a", "c", "A,a", ""];
        let index =
            Index::of(items.iter().zip(0..).flat_map(|(keys, at)| keys.split(',').map(move |key| (key, at))));
        let found = |key: &str| Vec::from_iter(index.candidates(key.as_bytes(), &items).copied());
        assert_eq!([found("a"), found("C"), found("d")], [vec!["b,a", "A,a"], vec!["c"], vec![]]);
    }
}
