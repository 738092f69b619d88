//! Reads columns as the project's own types, and rows as structs with named fields.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use chrono::{DateTime, Utc};
use federation_core::{
    Envelope, JobId, JobState, Priority, Progress, QueueName, Reason,
    internal::{id_from_uuid, reason_named, state_named},
};
use serde_json::value::RawValue;
use sqlx::{ColumnIndex, Decode, Postgres, Row, Type, error::BoxDynError, postgres::PgRow};
use uuid::Uuid;

/// A type that a column can be read as.
pub(crate) trait Column: Sized + Send {
    type Stored: for<'r> Decode<'r, Postgres> + Type<Postgres>;

    fn from_stored(stored: Self::Stored) -> Result<Self, BoxDynError>;

    fn read(row: &PgRow, column: impl ColumnIndex<PgRow>) -> sqlx::Result<Self> {
        Self::from_stored(row.try_get(column)?).map_err(sqlx::Error::Decode)
    }
}

impl<T: Column> Column for Option<T> {
    type Stored = Option<T::Stored>;

    fn from_stored(stored: Self::Stored) -> Result<Self, BoxDynError> {
        stored.map(T::from_stored).transpose()
    }
}

macro_rules! columns {
    ($($type:ty),*) => { columns! { $($type: |stored: $type| stored;)* } };
    ($($type:ty: |$stored:ident: $stored_type:ty| $value:expr;)*) => {$(
        impl Column for $type {
            type Stored = $stored_type;

            fn from_stored($stored: $stored_type) -> Result<Self, BoxDynError> {
                Ok($value)
            }
        }
    )*};
}

columns!(bool, i64, f64, String, Uuid, DateTime<Utc>, Vec<u8>, Vec<Uuid>, Vec<i64>, Vec<String>);
columns! {
    u32: |number: i64| number.try_into().unwrap_or(u32::MAX);
    u64: |number: i64| number.try_into()?;
    Duration: |seconds: f64| Duration::try_from_secs_f64(seconds).unwrap_or_default();
    SystemTime: |time: DateTime<Utc>| time.into();
    JobId: |id: Uuid| id_from_uuid(id);
    Vec<JobId>: |ids: Vec<Uuid>| ids.into_iter().map(id_from_uuid).collect();
    JobState: |name: String| state_named(&name);
    Reason: |name: String| reason_named(&name);
    QueueName: |name: String| name.parse()?;
    Priority: |is_urgent: bool| if is_urgent { Priority::High } else { Priority::Normal };
    Progress: |json: String| serde_json::from_str(&json)?;
    federation_core::internal::Rule: |json: String| serde_json::from_str(&json)?;
    federation_core::internal::LimitState: |json: String| serde_json::from_str(&json)?;
    Box<RawValue>: |json: String| RawValue::from_string(json)?;
    BTreeMap<String, u64>: |json: String| serde_json::from_str(&json)?;
    Envelope: |body: Vec<u8>| Envelope::decode(&body)?;
}

/// Declares a struct whose fields are read from the columns of the same names. The fields
/// after a `+` start with their defaults.
macro_rules! row {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    } $(+ {
        $($(#[$other_attribute:meta])* $other_visibility:vis $other:ident: $other_type:ty,)*
    })?) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
            $($($(#[$other_attribute])* $other_visibility $other: $other_type,)*)?
        }

        impl sqlx::FromRow<'_, sqlx::postgres::PgRow> for $name {
            fn from_row(row: &sqlx::postgres::PgRow) -> sqlx::Result<Self> {
                Ok(Self {
                    $($field: $crate::postgres::Column::read(row, stringify!($field))?,)*
                    $($($other: Default::default(),)*)?
                })
            }
        }
    };
}
pub(crate) use row;

/// Declares an enum that is stored as text.
macro_rules! named {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident {
        $($(#[$variant_attribute:meta])* $variant:ident = $text:literal,)*
    }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_attribute])* $variant,)*
        }

        impl $name {
            #[allow(dead_code, reason = "some are only read")]
            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl $crate::postgres::Column for $name {
            type Stored = String;

            fn from_stored(name: String) -> Result<Self, sqlx::error::BoxDynError> {
                match &*name {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("{name:?} is not a known {}", stringify!($name)).into()),
                }
            }
        }
    };
}
pub(crate) use named;
