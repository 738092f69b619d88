//! RabbitMQ delivers messages that lapin cannot parse: a short string that is
//! not UTF-8, tables nested past 64 levels, headers grown beyond `frame_max`.
//! lapin then drops the connection, and that one message would stop the queue
//! and every look at its DLQ. These functions make such frames readable.

use lapin::protocol::basic::parse_properties;

use super::properties;

const BASIC_RETURN: [u8; 4] = [0, 60, 0, 50];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
/// Class, weight and body size.
const BEFORE_PROPERTIES: usize = 12;
const MAX_DEPTH: usize = 60;

struct Reader<'a>(&'a mut [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..count)
    }

    fn long(&mut self) -> Option<Self> {
        let size = u32::from_be_bytes(self.take(4)?.try_into().ok()?);
        self.take(size as usize).map(Self)
    }

    /// Passes a short string, and writes `?` over its bytes that are not UTF-8.
    fn short(&mut self) -> Option<&'a [u8]> {
        let size = self.take(1)?[0];
        let text = self.take(size.into())?;
        while let Err(error) = std::str::from_utf8(text) {
            text[error.valid_up_to()] = b'?';
        }
        Some(text)
    }

    fn table(mut self, depth: usize) -> Option<()> {
        while !self.0.is_empty() {
            self.short()?;
            self.value(depth)?;
        }
        Some(())
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        let tag = &mut self.take(1)?[0];
        if matches!(tag, b'F' | b'A') && depth >= MAX_DEPTH {
            // A byte array has the same layout, so the content stays.
            *tag = b'x';
        }
        match tag {
            b'V' => {}
            b't' | b'b' | b'B' => drop(self.take(1)?),
            b's' | b'u' | b'U' => drop(self.take(2)?),
            b'I' | b'i' | b'f' => drop(self.take(4)?),
            b'D' => drop(self.take(5)?),
            b'l' | b'L' | b'd' | b'T' => drop(self.take(8)?),
            b'S' | b'x' => _ = self.long()?,
            b'F' => self.long()?.table(depth + 1)?,
            b'A' => {
                let mut items = self.long()?;
                while !items.0.is_empty() {
                    items.value(depth + 1)?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn properties(mut self) -> Option<()> {
        let flags = u16::from_be_bytes(self.take(2)?.try_into().ok()?);
        for property in (0..14).filter(|property| flags & (0x8000 >> property) != 0) {
            match property {
                2 => self.long()?.table(1)?,
                3 | 4 => drop(self.take(1)?),
                9 => drop(self.take(8)?),
                _ => drop(self.short()?),
            }
        }
        Some(())
    }
}

/// The routing key, if this method frame is a `basic.return`.
pub(super) fn returned_routing_key(method: &mut [u8]) -> Option<&[u8]> {
    let mut reader = Reader(method);
    reader.take(6).filter(|start| start.starts_with(&BASIC_RETURN))?;
    let (_reply_text, _exchange) = (reader.short()?, reader.short()?);
    reader.short()
}

/// Mends the exchange and routing key, if this method frame is a `basic.deliver`.
pub(super) fn deliver(method: &mut [u8]) -> Option<()> {
    let mut reader = Reader(method);
    reader.take(4).filter(|start| **start == BASIC_DELIVER)?;
    let (_consumer, _tag_and_flag) = (reader.short()?, reader.take(9)?);
    reader.short().and(reader.short()).map(drop)
}

/// Mends a content header in place. Returns another if it had to shrink.
pub(super) fn content_header(header: &mut [u8], frame_max: usize) -> Option<Vec<u8>> {
    let fits = header.len() + 8 <= frame_max;
    let (start, encoded) = header.split_at_mut_checked(BEFORE_PROPERTIES)?;
    Reader(encoded).properties()?;
    if fits {
        return None;
    }
    let (_, parsed) = parse_properties(&*encoded).ok()?;
    Some([start, &*properties::encode(&properties::fit(parsed, frame_max))?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn long(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn lapin_reads_any_name_at_any_depth(name in vec(any::<u8>(), 0..20), depth in 0..100) {
            let short = [&[name.len() as u8], &*name].concat();
            let table = (0..depth).fold(long(&[]), |inner, _| long(&[&*short, b"F", &inner].concat()));
            // Content type, headers and correlation id.
            let mut header = [&[0; 12][..], &[0xA4, 0], &short, &table, &short].concat();
            prop_assert!(content_header(&mut header, 131_072).is_none());
            prop_assert!(parse_properties(&header[12..]).is_ok());
        }

        #[test]
        fn noise_keeps_its_length_and_causes_no_panic(mut bytes in vec(any::<u8>(), 0..200)) {
            let length = bytes.len();
            deliver(&mut bytes);
            prop_assert!(content_header(&mut bytes, 4096).is_none());
            prop_assert_eq!(bytes.len(), length);
        }
    }
}
