//! The rules file, and how its rules score a payment.

use std::path::Path;

use anyhow::{Result, ensure};
use rust_decimal::Decimal;
use serde::Deserialize;

use crate::row::{Kind, Payment};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    review_at: u32,
    block_at: u32,
    #[serde(rename = "rule")]
    rules: Vec<Rule>,
}

/// A payment meets a rule if it meets every condition that the rule sets.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: String,
    weight: u16,
    types: Option<Vec<Kind>>,
    hours: Option<Vec<u32>>,
    amount_over: Option<Decimal>,
    empties_account: Option<bool>,
    takes_exact_balance: Option<bool>,
    recipient_unchanged: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Review,
    Block,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Review => "review",
            Self::Block => "block",
        }
    }
}

pub struct Assessment<'a> {
    pub score: u32,
    pub verdict: Verdict,
    /// The names of the rules that were met.
    pub reasons: Vec<&'a str>,
}

impl Rule {
    fn is_met_by(&self, Payment { hour, kind, amount, sender, recipient }: &Payment) -> bool {
        let agrees =
            |wanted: Option<bool>, found: bool| wanted.is_none_or(|wanted| wanted == found);
        let had_money = sender.before > Decimal::ZERO;
        self.types.as_ref().is_none_or(|types| types.contains(kind))
            && self.hours.as_ref().is_none_or(|hours| hours.contains(hour))
            && self.amount_over.is_none_or(|least| *amount > least)
            && agrees(self.empties_account, had_money && sender.after.is_zero())
            && agrees(self.takes_exact_balance, had_money && *amount == sender.before)
            && agrees(self.recipient_unchanged, recipient.before == recipient.after)
    }
}

impl Rules {
    pub fn built_in() -> Result<Self> {
        Self::parse(include_str!("../rules.toml"))
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&std::fs::read_to_string(path)?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let rules: Self = toml::from_str(text)?;
        ensure!(rules.review_at <= rules.block_at, "review_at is above block_at");
        for (at, Rule { name, hours, .. }) in rules.rules.iter().enumerate() {
            let is_word =
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
            ensure!(is_word, "rule {name:?}: a name is letters, digits, _ and -");
            ensure!(
                rules.rules[..at].iter().all(|earlier| earlier.name != *name),
                "two rules are named {name}"
            );
            ensure!(
                hours.iter().flatten().all(|hour| *hour < 24),
                "rule {name}: hours run from 0 to 23"
            );
        }
        Ok(rules)
    }

    pub fn assess(&self, payment: &Payment) -> Assessment<'_> {
        let met: Vec<_> = self.rules.iter().filter(|rule| rule.is_met_by(payment)).collect();
        let score = met.iter().map(|rule| u32::from(rule.weight)).sum();
        let verdict = match score {
            score if score >= self.block_at => Verdict::Block,
            score if score >= self.review_at => Verdict::Review,
            _ => Verdict::Allow,
        };
        Assessment { score, verdict, reasons: met.iter().map(|rule| &*rule.name).collect() }
    }
}
