//! What one run has logged or printed: its start and its end.

use std::{collections::VecDeque, sync::Arc};

use federation_core::internal::mask_passwords;
use parking_lot::Mutex;
use tracing::Span;
use tracing_subscriber::{Registry, registry::LookupSpan};

const START_BYTES: usize = 16 * 1024;
const END_BYTES: usize = 48 * 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct JobLog(Arc<Mutex<Kept>>);

#[derive(Debug, Default)]
struct Kept {
    start: Vec<u8>,
    left_out: usize,
    end: VecDeque<u8>,
}

impl JobLog {
    /// Makes it the log of all that happens inside `span`.
    pub(crate) fn attach(&self, span: &Span) {
        span.with_subscriber(|(id, dispatch)| {
            let span = dispatch.downcast_ref::<Registry>()?.span(id)?;
            span.extensions_mut().replace(self.clone())
        });
    }

    /// The log of the job whose span the caller is in.
    pub(super) fn current() -> Option<Self> {
        Span::current().with_subscriber(|(id, dispatch)| {
            let mut spans = dispatch.downcast_ref::<Registry>()?.span(id)?.scope();
            spans.find_map(|span| span.extensions().get().cloned())
        })?
    }

    pub(crate) fn add(&self, bytes: &[u8]) {
        let kept = &mut *self.0.lock();
        let (first, rest) = bytes.split_at(bytes.len().min(START_BYTES - kept.start.len()));
        let (skipped, rest) = rest.split_at(rest.len().saturating_sub(END_BYTES));
        let surplus = (kept.end.len() + rest.len()).saturating_sub(END_BYTES);
        kept.start.extend(first);
        kept.end.drain(..surplus);
        kept.end.extend(rest);
        kept.left_out += skipped.len() + surplus;
    }

    /// The text, without passwords.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) fn text(&self) -> String {
        let kept = &mut *self.0.lock();
        let (mut start, mut end) = (&kept.start[..], &*kept.end.make_contiguous());
        let mut gap = String::new();
        if kept.left_out > 0 {
            // A cut inside a line could remove the part by which a password is recognised.
            let breaks = |bytes: &[u8]| if bytes.contains(&b'\n') { b'\n' } else { b' ' };
            let whole = start.len() + end.len() + kept.left_out;
            start = &start
                [..start.iter().rposition(|it| *it == breaks(start)).unwrap_or(start.len() / 2)];
            end = &end[end.iter().position(|it| *it == breaks(end)).unwrap_or(end.len() / 2) + 1..];
            gap = format!("\n… {} bytes are left out …\n", whole - start.len() - end.len());
        }
        mask_passwords(&String::from_utf8_lossy(&[start, gap.as_bytes(), end].concat()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]
        #[test]
        fn a_log_keeps_both_ends_and_no_password(lines in 0usize..5000, piece in 1usize..70_000) {
            let text = format!("first\n{}last\n", "at postgres://app:hunter2@db é\n".repeat(lines));
            let log = JobLog::default();
            text.as_bytes().chunks(piece).for_each(|piece| log.add(piece));
            let kept = log.text();
            prop_assert!(kept.starts_with("first\n") && kept.ends_with("last\n") && !kept.contains("ter2"));
            prop_assert!(kept.len() < START_BYTES + END_BYTES + 50 && !kept.contains(char::REPLACEMENT_CHARACTER));
            prop_assert_eq!(kept.contains("left out"), text.len() > START_BYTES + END_BYTES);
        }
    }
}
