//! Bounds on JSON and on paged lists. A size alone is not one, since a small value can take far more once read.

use crate::Response;

pub const MAX_REPLY_BYTES: usize = 64 << 20;
pub const MAX_JSON: Shape = Shape { values: 2_000_000, levels: 64 };
const MAX_PAGES: usize = 10_000;
const MAX_LIST_ITEMS: usize = 200_000;
const MAX_LIST_BYTES: usize = 256 << 20;
const MAX_LIST_VALUES: usize = 5_000_000;

/// The limit that something is past.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Excess {
    #[error("larger than the limit of {} MiB", .0 >> 20)]
    Bytes(usize),
    #[error("nested deeper than the limit of {0} levels")]
    Levels(usize),
    #[error("over the limit of {0} {1}")]
    Count(usize, &'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    pub values: usize,
    pub levels: usize,
}

impl Shape {
    /// Measures JSON without reading it into memory. An empty object or array counts as two values.
    pub fn of_json(text: &[u8]) -> Result<Self, Excess> {
        let mut shape = Self::default();
        let mut level = 0usize;
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => {
                    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                        bytes.next();
                    }
                    continue;
                }
                b'{' | b'[' => level += 1,
                b',' => {}
                b'}' | b']' => {
                    level = level.saturating_sub(1);
                    continue;
                }
                _ => continue,
            }
            shape = Self { values: shape.values + 1, levels: shape.levels.max(level) };
            if shape.levels > MAX_JSON.levels {
                return Err(Excess::Levels(MAX_JSON.levels));
            }
            if shape.values > MAX_JSON.values {
                return Err(Excess::Count(MAX_JSON.values, "values"));
            }
        }
        Ok(shape)
    }
}

/// What the pages of one list have added up to.
#[derive(Default)]
pub struct Listing {
    pages: usize,
    items: usize,
    bytes: usize,
    values: usize,
}

impl Listing {
    /// Call it before the page's items are read. The transport has left its shape with the page.
    pub fn add(&mut self, page: &Response, items: usize) -> Result<(), Excess> {
        self.count(items, page.body().len(), page.extensions().get::<Shape>().map_or(0, |shape| shape.values))
    }

    /// For a page that is not JSON.
    pub fn count(&mut self, items: usize, bytes: usize, values: usize) -> Result<(), Excess> {
        self.pages += 1;
        self.items += items;
        self.bytes += bytes;
        self.values += values;
        let limits = [
            (self.pages > MAX_PAGES, Excess::Count(MAX_PAGES, "pages")),
            (self.items > MAX_LIST_ITEMS, Excess::Count(MAX_LIST_ITEMS, "items")),
            (self.bytes > MAX_LIST_BYTES, Excess::Bytes(MAX_LIST_BYTES)),
            (self.values > MAX_LIST_VALUES, Excess::Count(MAX_LIST_VALUES, "values")),
        ];
        limits.into_iter().find(|(is_past, _)| *is_past).map_or(Ok(()), |(_, excess)| Err(excess))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_quotes_is_no_part_of_a_shape() {
        let json = br#"{"a": "[[[,\"{{", "b\\": [1, 2, {"c": "]]]"}]}"#;
        assert_eq!(Shape::of_json(json), Ok(Shape { values: 6, levels: 3 }));
    }

    #[test]
    fn json_at_a_limit_passes_and_one_more_does_not() {
        assert!(Shape::of_json(&[b'['; 64]).is_ok());
        assert_eq!(Shape::of_json(&[b'['; 65]), Err(Excess::Levels(64)));
        let array = |length: usize| Shape::of_json(format!("[{}0]", "0,".repeat(length - 1)).as_bytes());
        assert!(array(2_000_000).is_ok());
        assert_eq!(array(2_000_001), Err(Excess::Count(2_000_000, "values")));
    }

    #[test]
    fn a_list_ends_at_the_first_page_that_is_past_a_limit() {
        for (bytes, values, items, pages_that_fit, refusal) in [
            (0, 0, 0, 10_000, "over the limit of 10000 pages"),
            (0, 0, 1000, 200, "over the limit of 200000 items"),
            (1 << 20, 0, 0, 256, "larger than the limit of 256 MiB"),
            (0, 1_000_000, 0, 5, "over the limit of 5000000 values"),
        ] {
            let mut page = Response::new(vec![0; bytes].into());
            let mut listing = Listing::default();
            page.extensions_mut().insert(Shape { values, levels: 1 });
            assert!((0..pages_that_fit).all(|_| listing.add(&page, items).is_ok()));
            assert_eq!(listing.add(&page, items).unwrap_err().to_string(), refusal);
        }
    }
}
