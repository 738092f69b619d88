//! Reads the frames of a message. RabbitMQ delivers some that lapin cannot
//! parse: a short string that is not UTF-8, or tables nested past 64 levels.
//! One such message must not stop its queue and every look at its DLQ.

use lapin::{BasicProperties, protocol::basic::parse_properties};

const BASIC_RETURN: [u8; 4] = [0, 60, 0, 50];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
const MAX_DEPTH: usize = 60;

struct Reader<'a>(&'a mut [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn long(&mut self) -> Option<Self> {
        let size = u32::from_be_bytes(self.array()?);
        self.take(size as usize).map(Self)
    }

    /// Reads a short string, and writes `?` over its bytes that are not UTF-8.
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
            // Retag it as a byte array, which has the same layout, so that its content is kept.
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

    /// Repairs the properties in place, so that lapin can parse them.
    fn properties(mut self) -> Option<()> {
        let flags = u16::from_be_bytes(self.array()?);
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

/// Why the broker sends a message.
pub(super) enum Arrival {
    Delivered { tag: u64, redelivered: bool },
    Returned { routing_key: Vec<u8> },
}

/// `None` unless this method frame begins a message.
pub(super) fn arrival(method: &mut [u8]) -> Option<Arrival> {
    let mut reader = Reader(method);
    match reader.array()? {
        BASIC_DELIVER => {
            let (_consumer, tag, [flags]) = (reader.short()?, reader.array()?, reader.array()?);
            Some(Arrival::Delivered { tag: u64::from_be_bytes(tag), redelivered: flags & 1 == 1 })
        }
        BASIC_RETURN => {
            let (_code, _text, _exchange) = (reader.take(2)?, reader.short()?, reader.short()?);
            Some(Arrival::Returned { routing_key: reader.short()?.to_vec() })
        }
        _ => None,
    }
}

/// The body's size and the properties, from a content header.
pub(super) fn header(header: &mut [u8]) -> Option<(u64, BasicProperties)> {
    let mut reader = Reader(header);
    let (_class_and_weight, size) = (reader.take(4)?, u64::from_be_bytes(reader.array()?));
    let encoded = reader.0;
    let properties = Reader(encoded).properties().and_then(|()| parse_properties(&*encoded).ok());
    if properties.is_none() {
        tracing::warn!("a message's AMQP properties cannot be read: going on with its body alone");
    }
    Some((size, properties.map(|(_, properties)| properties).unwrap_or_default()))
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
        fn any_name_is_read_at_any_depth(name in vec(any::<u8>(), 0..20), depth in 0..100) {
            let short = [&[name.len() as u8], &*name].concat();
            let table = (0..depth).fold(long(&[]), |inner, _| long(&[&*short, b"F", &inner].concat()));
            // The flags announce a content type, headers and a correlation id.
            let mut bytes = [&[0; 12][..], &[0xA4, 0], &short, &table, &short].concat();
            let (_, properties) = header(&mut bytes).unwrap();
            prop_assert!(properties.headers().is_some() && properties.correlation_id().is_some());
        }

        #[test]
        fn noise_for_properties_does_not_cost_the_body(mut bytes in vec(any::<u8>(), 0..200)) {
            prop_assert_eq!(header(&mut bytes).is_some(), bytes.len() >= 12);
        }
    }
}
