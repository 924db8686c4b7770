//! Reading a small file, and text as editors save it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::limits::Excess;

const MAX_BYTES: usize = 1 << 20;

/// Opens a regular file, or a link to one. Looks first, since opening a FIFO waits for a writer.
fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// Reads a regular file of up to 1 MiB.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(path, MAX_BYTES)
}

pub(crate) fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("the file is {}", Excess::Bytes(limit))));
    }
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with a byte order mark, up to 1 MiB.
pub fn read(path: &Path) -> io::Result<String> {
    let bytes = read_bytes(path)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("the file is not UTF-8 text")),
    }
}
