//! Keeps a burst of large messages out of memory. Prefetch limits the number of
//! messages and not their size, and the broker drops a client that stops reading.

use std::{collections::HashMap, fs::File, io, ops::Range, os::unix::fs::FileExt};

use super::message::Message;
use crate::error::Error;

/// The bodies of one consumer's messages, once they exceed its budget.
pub(in crate::amqp) struct Spill {
    /// How many more bytes may stay in memory.
    budget: usize,
    /// A temporary file with no name, so that it disappears when this process ends.
    file: Option<File>,
    end: u64,
    /// Each body's place in the file, by delivery tag.
    places: HashMap<u64, Range<u64>>,
}

impl Spill {
    pub(in crate::amqp) fn after(budget: usize) -> Self {
        Self { budget, file: None, end: 0, places: HashMap::new() }
    }

    /// Moves the message's body to the file, unless it fits the budget.
    pub(in crate::amqp) fn admit(&mut self, message: &mut Message) {
        if let Some(left) = self.budget.checked_sub(message.body.len()) {
            self.budget = left;
        } else if let Err(error) = self.write(message) {
            tracing::warn!(%error, "cannot write to the temporary folder: large jobs stay in memory");
            self.budget = usize::MAX;
        }
    }

    fn write(&mut self, message: &mut Message) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&message.body, self.end)?;
        let start = self.end;
        self.end += std::mem::take(&mut message.body).len() as u64;
        self.places.insert(message.tag, start..self.end);
        Ok(())
    }

    /// Gives the message its body back, if [`admit`](Self::admit) took it.
    pub(in crate::amqp) fn restore(&mut self, message: &mut Message) -> Result<(), Error> {
        if let Some((place, file)) = self.places.remove(&message.tag).zip(self.file.as_ref()) {
            message.body = vec![0; (place.end - place.start) as usize];
            file.read_exact_at(&mut message.body, place.start)
                .map_err(Error::system("read a job from a temporary file"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn memory_stays_within_the_budget_and_every_body_comes_back(
            bodies in vec(vec(any::<u8>(), 0..40), 0..12),
            budget in 0usize..100,
        ) {
            let mut spill = Spill::after(budget);
            let message = |(body, tag): (&Vec<u8>, u64)| {
                Message { tag, redelivered: false, properties: <_>::default(), body: body.clone() }
            };
            let mut messages: Vec<_> = bodies.iter().zip(1..).map(message).collect();
            messages.iter_mut().for_each(|message| spill.admit(message));
            prop_assert!(messages.iter().map(|it| it.body.len()).sum::<usize>() <= budget);
            for (message, body) in messages.iter_mut().zip(&bodies) {
                spill.restore(message).unwrap();
                prop_assert_eq!(&message.body, body);
            }
        }
    }
}
