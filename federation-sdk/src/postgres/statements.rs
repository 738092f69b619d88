//! The ways to run a statement, alone or in a transaction.

use std::fmt::Write;

use sqlx::{
    FromRow, Postgres,
    postgres::{PgArguments, PgRow},
};

use super::{Column, error};
use crate::error::{Error, Refusal};

pub(crate) type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

/// One field of each item, as an array for `unnest`.
pub(crate) fn column<'a, I, T>(items: &'a [I], field: impl Fn(&'a I) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

/// A result's row.
pub(crate) trait Row: for<'r> FromRow<'r, PgRow> + Send {}

impl<T: for<'r> FromRow<'r, PgRow> + Send> Row for T {}

pub(super) fn decode<T: Row>(row: &PgRow) -> sqlx::Result<T> {
    T::from_row(row)
}

pub(crate) trait Statements: Sync {
    fn rows(&self, query: Query) -> impl Future<Output = Result<Vec<PgRow>, Error>> + Send;

    async fn execute(&self, query: Query) -> Result<(), Error> {
        self.rows(query).await.map(drop)
    }

    async fn all<T: Row>(&self, query: Query) -> Result<Vec<T>, Error> {
        let rows = self.rows(query).await?;
        rows.iter().map(decode).collect::<Result<_, _>>().map_err(error::failed)
    }

    async fn optional<T: Row>(&self, query: Query) -> Result<Option<T>, Error> {
        Ok(self.all(query).await?.pop())
    }

    async fn one<T: Row>(&self, query: Query) -> Result<T, Error> {
        self.optional(query).await?.ok_or_else(|| error::failed(sqlx::Error::RowNotFound))
    }

    /// The only column of each row.
    async fn values<T: Column>(&self, query: Query) -> Result<Vec<T>, Error> {
        let rows = self.rows(query).await?;
        rows.iter().map(|row| T::read(row, 0)).collect::<Result<_, _>>().map_err(error::failed)
    }

    /// The only column of the only row.
    async fn value<T: Column>(&self, query: Query) -> Result<T, Error> {
        self.values(query).await?.pop().ok_or_else(|| error::failed(sqlx::Error::RowNotFound))
    }

    /// Runs a statement that stores text from outside. `build` passes each such
    /// text through the function that it is given. If the database's encoding
    /// lacks a character, the statement runs again with [`ascii_only`] text.
    async fn all_with_text<T: Row>(
        &self,
        build: impl Fn(fn(&str) -> String) -> Query,
    ) -> Result<Vec<T>, Error> {
        match self.all(build(str::to_owned)).await {
            Err(error) if error.refusal() == Some(Refusal::Permanent) => {
                self.all(build(ascii_only)).await
            }
            result => result,
        }
    }
}

/// Writes every other character as JSON escapes it, so JSON text keeps its meaning.
pub(crate) fn ascii_only(text: &str) -> String {
    text.encode_utf16().fold(String::new(), |mut ascii, unit| {
        match u8::try_from(unit) {
            Ok(byte @ 1..0x80) => ascii.push(byte.into()),
            // Writing to a string cannot fail.
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
        ascii
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn json_keeps_its_meaning_as_ascii(text: String) {
            let ascii = super::ascii_only(&serde_json::to_string(&text).unwrap());
            prop_assert!(ascii.is_ascii());
            prop_assert_eq!(serde_json::from_str::<String>(&ascii).unwrap(), text);
        }
    }
}
