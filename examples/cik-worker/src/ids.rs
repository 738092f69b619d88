//! SEC's identifiers. They become URLs and file names, so each holds only digits and dashes.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A Central Index Key: SEC's number for a filer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Cik(u64);

impl Cik {
    /// As in `CIK0000320193`.
    pub fn padded(self) -> String {
        format!("CIK{:010}", self.0)
    }
}

impl TryFrom<Value> for Cik {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or(value.to_string(), |text| text.trim().to_uppercase());
        let digits = text.strip_prefix("CIK").unwrap_or(&text);
        match digits.parse() {
            Ok(number @ 1..) if digits.len() <= 10 && !digits.starts_with('+') => Ok(Self(number)),
            _ => Err(format!(
                "{value} is not a CIK, such as 320193, \"0000320193\" or \"CIK0000320193\""
            )),
        }
    }
}

impl fmt::Display for Cik {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Cik {
    fn schema_name() -> Cow<'static, str> {
        "Cik".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["integer", "string"],
            "minimum": 1,
            "maximum": 9_999_999_999u64,
            "pattern": "^ *([Cc][Ii][Kk])?[0-9]{1,10} *$",
        })
    }
}

/// A filing's number, as in `0001193125-25-110092`: submitter, year and sequence.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^[0-9]{10}-[0-9]{2}-[0-9]{6}$"))]
pub struct Accession(String);

impl Accession {
    pub fn was_submitted_by(&self, cik: Cik) -> bool {
        self.0[..10].parse() == Ok(cik.0)
    }

    /// The whole filing's path below a company's folder. Filings have had a
    /// folder of their own only since May 2000.
    pub fn archive_path(&self) -> String {
        match &self.0[11..13] {
            year if year == "00" || year >= "90" => format!("{self}.txt"),
            _ => format!("{}/{self}.txt", self.0.replace('-', "")),
        }
    }
}

impl TryFrom<String> for Accession {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
        match shape == "0000000000-00-000000" {
            true => Ok(Self(text)),
            false => {
                Err(format!("{text:?} is not an accession number, such as 0001193125-25-110092"))
            }
        }
    }
}

impl fmt::Display for Accession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
