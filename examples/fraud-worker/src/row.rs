//! The job's payload: one row of the PaySim data set. Fields are spelt as its columns are.

use std::borrow::Cow;

use federation_sdk::Job;
use rust_decimal::Decimal;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::value::RawValue;

/// One payment.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(title = "fraud.rows")]
pub struct Row {
    /// Hours since the data begins.
    step: u32,
    #[serde(rename = "type")]
    kind: Kind,
    pub amount: Money,
    /// The sender.
    pub name_orig: String,
    oldbalance_org: Money,
    newbalance_orig: Money,
    /// The recipient.
    pub name_dest: String,
    oldbalance_dest: Money,
    newbalance_dest: Money,
    /// 1 if it is known to be fraud, 0 if it is known not to be. Used only by the report.
    pub is_fraud: Option<Label>,
}

impl Job for Row {
    const QUEUE: &'static str = "fraud.rows";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    CashIn,
    CashOut,
    Debit,
    Payment,
    Transfer,
}

/// The part of a row that the rules see. It leaves out the fraud label, so that the label
/// cannot affect a score.
pub struct Payment {
    pub hour: u32,
    pub kind: Kind,
    pub amount: Decimal,
    pub sender: Balances,
    pub recipient: Balances,
}

pub struct Balances {
    pub before: Decimal,
    pub after: Decimal,
}

impl Row {
    pub fn payment(&self) -> Payment {
        Payment {
            hour: self.step % 24,
            kind: self.kind,
            amount: self.amount.0,
            sender: Balances { before: self.oldbalance_org.0, after: self.newbalance_orig.0 },
            recipient: Balances { before: self.oldbalance_dest.0, after: self.newbalance_dest.0 },
        }
    }
}

/// Reads a JSON number or string as a decimal, without the rounding of a float.
fn exact_decimal<'de, D: Deserializer<'de>>(json: D) -> Result<Decimal, D::Error> {
    let raw = Box::<RawValue>::deserialize(json)?;
    let text = raw.get().trim_matches('"');
    let number = if text.contains(['e', 'E']) {
        Decimal::from_scientific(text)
    } else {
        Decimal::from_str_exact(text)
    };
    number.map_err(|_| {
        D::Error::custom(format!("{raw} is not a decimal number of at most 28 digits"))
    })
}

#[derive(Clone, Copy, Deserialize)]
pub struct Money(#[serde(deserialize_with = "exact_decimal")] pub Decimal);

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.0.to_string())
            .map_err(serde::ser::Error::custom)?
            .serialize(json)
    }
}

impl JsonSchema for Money {
    fn schema_name() -> Cow<'static, str> {
        "Money".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number", "description": "A decimal of at most 28 digits, read exactly."})
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "u8")]
pub enum Label {
    Honest,
    Fraud,
}

impl From<Label> for u8 {
    fn from(label: Label) -> Self {
        (label == Label::Fraud).into()
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        match exact_decimal(json)? {
            number if number.is_zero() => Ok(Self::Honest),
            number if number == Decimal::ONE => Ok(Self::Fraud),
            number => Err(D::Error::custom(format!("a label is 0 or 1, not {number}"))),
        }
    }
}

impl JsonSchema for Label {
    fn schema_name() -> Cow<'static, str> {
        "Label".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 0, "maximum": 1})
    }
}
