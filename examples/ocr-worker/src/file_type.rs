//! Tells a scan's type from its first bytes.
//!
//! The name is never trusted. Tesseract reads a file whose signature it does not know
//! as a list of other files to open, so only its own signatures are accepted here.

/// How many of a file's first bytes [`FileType::of`] needs. PDF viewers accept a header
/// anywhere in the first 1,024.
pub const HEAD_BYTES: usize = 1024;
/// Tesseract recognises no file that is shorter.
const MIN_BYTES: usize = 12;

pub const SUPPORTED: &str = "PDF, TIFF, PNG, JPEG, JPEG 2000, WebP, GIF, BMP or PNM";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileType {
    Pdf,
    Tiff,
    /// An image format that holds one page.
    SingleImage,
}

impl FileType {
    pub fn of(head: &[u8]) -> Option<Self> {
        let has = |at: usize, bytes: &[u8]| head.get(at..at + bytes.len()) == Some(bytes);
        let starts = |signatures: &[&[u8]]| signatures.iter().any(|bytes| has(0, bytes));
        let is_image = starts(&[b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"])
            || starts(&[b"\0\0\0\x0cjP  \r\n\x87\n"])
            || (has(0, b"RIFF") && has(8, b"WEBP"))
            || (has(0, b"BM") && has(6, &[0; 4]))
            || matches!(head, [b'P', b'1'..=b'6', b' ' | b'\n' | b'\r', ..]);
        // Poppler would read one of the PDFs in a ZIP or tar file, and ignore the others.
        let is_archive = has(0, b"PK\x03\x04") || has(257, b"ustar");
        if head.len() < MIN_BYTES || is_archive {
            None
        } else if starts(&[b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]) {
            Some(Self::Tiff)
        } else if is_image {
            Some(Self::SingleImage)
        } else {
            head.windows(4).any(|bytes| bytes == b"%PDF").then_some(Self::Pdf)
        }
    }
}
