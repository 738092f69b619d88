/// A page's pixels, as `pdftoppm -gray` writes them.
pub struct Raster {
    /// A binary PGM file: three lines of header, then one byte a pixel.
    pub pgm: Vec<u8>,
    pub dpi: u32,
}

impl Raster {
    /// Rotates the page by 180 degrees.
    pub fn rotated(mut self) -> Self {
        if let Some(pixels) = self.pgm.splitn_mut(4, |byte| *byte == b'\n').nth(3) {
            pixels.reverse();
        }
        self
    }
}
