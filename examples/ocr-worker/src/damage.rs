//! Finds damage that Poppler and Tesseract pass over: they leave out what they cannot
//! decode, and exit with status 0.

/// Words in Poppler's errors that mean that part of the page was not drawn. Its other
/// errors are about flaws that many sound files have, such as an unknown operator.
const LOST_CONTENT: [&str; 12] = [
    "flate stream",
    "LZW stream",
    "ASCII85 stream",
    "CCITTFax",
    "JBIG2",
    "JPX Stream",
    "DCT stream",
    "jpeg data",
    "Unknown filter",
    "XObject",
    "Bad image parameters",
    "No font in show",
];

/// The first line of a tool's standard error that reports damage.
pub fn reported_in(stderr: &str) -> Option<&str> {
    stderr.lines().find(|line| {
        line.contains("Error in pixRead")
            || (line.starts_with("Syntax Error")
                && LOST_CONTENT.iter().any(|words| line.contains(words)))
    })
}

/// Whether a JPEG ends before its pixels do. Poppler says nothing of that.
pub fn is_cut_short(jpeg: &[u8]) -> bool {
    const START_OF_SCAN: &[u8] = b"\xff\xda";
    const END_OF_IMAGE: &[u8] = b"\xff\xd9";
    // The last marker counts, since a thumbnail in the header has markers of its own.
    jpeg.windows(2).rfind(|bytes| [START_OF_SCAN, END_OF_IMAGE].contains(bytes))
        != Some(END_OF_IMAGE)
}
