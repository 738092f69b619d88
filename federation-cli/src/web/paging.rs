//! Cuts a long list into pages, by the query's `page`.

use serde::Serialize;

use super::{failure::Failure, fields::Fields};

#[derive(Serialize)]
pub struct Paging {
    /// From 1.
    number: usize,
    pages: usize,
}

impl Paging {
    /// A page past the end gives the last one, since a list may shrink while it is open.
    pub fn of<'a, T>(
        all: &'a [T],
        length: usize,
        fields: &Fields,
    ) -> Result<(&'a [T], Self), Failure> {
        let pages = all.len().div_ceil(length).max(1);
        let number = fields.page()?.min(pages);
        Ok((all.chunks(length).nth(number - 1).unwrap_or_default(), Self { number, pages }))
    }
}
