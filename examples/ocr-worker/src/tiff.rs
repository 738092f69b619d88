//! Counts a TIFF file's pages, which Tesseract cannot be asked for.

use std::{
    collections::HashSet,
    io::{Read, Seek, SeekFrom},
};

/// The version number in a BigTIFF's header. A classic TIFF has 42.
const BIG_TIFF: u64 = 43;

/// Follows the chain of directories, one a page. `None` if it is cut off or loops.
pub fn count_pages(mut file: impl Read + Seek) -> Option<u32> {
    let mut read = |at: u64, size: u64| {
        let mut bytes = vec![0; size.try_into().ok()?];
        file.seek(SeekFrom::Start(at)).and_then(|_| file.read_exact(&mut bytes)).ok()?;
        Some(bytes)
    };
    let is_little_endian = read(0, 2)? == b"II";
    let mut number = |at, size| {
        let mut bytes = read(at, size)?;
        if is_little_endian {
            bytes.reverse();
        }
        Some(bytes.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte)))
    };
    let (offset_size, count_size, entry_size) =
        if number(2, 2)? == BIG_TIFF { (8, 8, 20) } else { (4, 2, 12) };
    // The header ends with the first directory's offset, and is twice as long as that.
    let (mut seen, mut directory) = (HashSet::new(), number(offset_size, offset_size)?);
    while directory != 0 {
        seen.insert(directory).then_some(())?;
        let length = number(directory, count_size)?.checked_mul(entry_size)?;
        directory = number(length.checked_add(directory + count_size)?, offset_size)?;
    }
    seen.len().try_into().ok()
}
