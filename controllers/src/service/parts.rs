//! Dividing a list among requests, so that none passes the API's limit on size.

/// A quarter of the limit, which leaves room for the nodes, and for the one item that passes it.
const PART_BYTES: usize = 8 << 20;

/// Keeps the order. There is always one part, even of nothing.
pub fn in_parts<T>(items: impl IntoIterator<Item = T>, size: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut bytes = 0;
    for item in items {
        let size = size(&item);
        if bytes + size > PART_BYTES && !part.is_empty() {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += size;
        part.push(item);
    }
    parts.push(part);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_over_the_size_only_if_its_one_item_is() {
        let parts = |mebibytes: &[usize]| in_parts(mebibytes.to_vec(), |size| size << 20);
        assert_eq!(parts(&[]), [[0; 0]]);
        assert_eq!(parts(&[4, 4, 0]), [[4, 4, 0]]);
        assert_eq!(parts(&[40, 1, 7, 1, 9, 2]), [vec![40], vec![1, 7], vec![1], vec![9], vec![2]]);
    }
}
