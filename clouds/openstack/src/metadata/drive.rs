//! One file from a config drive. ISO 9660 is read in place, since mounting it would take privileges.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileTypeExt,
    path::Path,
};

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: u32 = 16;
const ROOT_RECORD: usize = 156;
const MAX_BYTES: u32 = 1 << 20;

pub fn read(drive: &Path, path: &str) -> io::Result<Vec<u8>> {
    let kind = drive.metadata()?.file_type();
    if kind.is_dir() {
        cloudgate_http::text::read_bytes(&drive.join(path))
    } else if kind.is_file() || kind.is_block_device() {
        read_iso(&mut File::open(drive)?, path)
    } else {
        Err(io::Error::other("it is not a folder, an image or a disk"))
    }
}

fn read_iso(image: &mut (impl Read + Seek), path: &str) -> io::Result<Vec<u8>> {
    let descriptor =
        extent(image, FIRST_DESCRIPTOR, SECTOR as u32).ok().filter(|bytes| bytes.starts_with(b"\x01CD001"));
    let descriptor = descriptor.ok_or_else(|| {
        io::Error::other("it is not ISO 9660; mount a vfat drive and give --config-drive its folder")
    })?;
    let mut content = contents(image, descriptor.get(ROOT_RECORD..).unwrap_or_default())?;
    for name in path.split('/') {
        let record = records(&content).find(|record| is_named(record, name));
        content = contents(image, record.ok_or_else(|| io::Error::other(format!("it has no {path}")))?)?;
    }
    Ok(content)
}

/// Each begins with its length, and none crosses into the next sector.
fn records(folder: &[u8]) -> impl Iterator<Item = &[u8]> {
    folder.chunks(SECTOR).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            rest.split_off(..usize::from(*rest.first().filter(|length| **length > 0)?))
        })
    })
}

fn is_named(record: &[u8], name: &str) -> bool {
    let own = record.get(32).and_then(|length| record.get(33..33 + usize::from(*length))).unwrap_or_default();
    own.strip_suffix(b";1").unwrap_or(own).eq_ignore_ascii_case(name.as_bytes())
}

fn contents(image: &mut (impl Read + Seek), record: &[u8]) -> io::Result<Vec<u8>> {
    let number = |at: usize| Some(u32::from_le_bytes(*record.get(at..)?.first_chunk()?));
    match (number(2), number(10)) {
        (Some(sector), Some(length @ ..=MAX_BYTES)) => extent(image, sector, length),
        _ => Err(io::Error::other("an entry is damaged, or larger than the limit of 1 MiB")),
    }
}

fn extent(image: &mut (impl Read + Seek), sector: u32, length: u32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    image.seek(SeekFrom::Start(u64::from(sector) * SECTOR as u64))?;
    image.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str, sector: u32, length: u32) -> Vec<u8> {
        let mut record = vec![0; 33];
        record[2..6].copy_from_slice(&sector.to_le_bytes());
        record[10..14].copy_from_slice(&length.to_le_bytes());
        (record[0], record[32]) = (33 + name.len() as u8, name.len() as u8);
        [record, name.into()].concat()
    }

    fn image() -> Vec<u8> {
        let mut image = vec![0; 21 * SECTOR];
        for (at, bytes) in [
            (16 * SECTOR, b"\x01CD001".to_vec()),
            (16 * SECTOR + ROOT_RECORD, record("\0", 17, 4096)),
            (17 * SECTOR, record("ec2", 0, 0)),
            (18 * SECTOR, record("OPENSTACK", 19, 2048)),
            (19 * SECTOR, [record("a.json.old;1", 0, 0), record("a.json;1", 20, 2)].concat()),
            (20 * SECTOR, b"{}".to_vec()),
        ] {
            image[at..at + bytes.len()].copy_from_slice(&bytes);
        }
        image
    }

    #[test]
    fn finds_a_file_and_survives_damage_to_any_byte_of_a_record() {
        let read = |image: &[u8], path| {
            read_iso(&mut io::Cursor::new(image), path).map_err(|error| error.to_string())
        };
        assert_eq!(read(&image(), "openstack/a.json").unwrap(), b"{}");
        assert_eq!(read(&image(), "openstack/b.json").unwrap_err(), "it has no openstack/b.json");
        assert!(read(b"FAT", "a").unwrap_err().contains("mount a vfat drive"));
        for at in (16..20).flat_map(|sector| sector * SECTOR..sector * SECTOR + 200) {
            for byte in [0, 1, 255] {
                let mut damaged = image();
                damaged[at] = byte;
                assert!(read(&damaged, "openstack/a.json").unwrap_or_default().len() <= damaged.len());
            }
        }
    }
}
