//! Counts verdicts and rule matches, with their precision and recall on labelled rows.

use std::{collections::BTreeMap, fmt};

use crate::row::Label;

#[derive(Default)]
struct Tally {
    rows: u64,
    labelled: u64,
    fraud: u64,
}

#[derive(Default)]
pub struct Report {
    all: Tally,
    rules: BTreeMap<String, Tally>,
    verdicts: BTreeMap<String, Tally>,
}

impl Report {
    pub fn add<'a>(
        &mut self,
        verdict: &str,
        reasons: impl Iterator<Item = &'a str>,
        label: Option<Label>,
        rows: u64,
    ) {
        let add = |tally: &mut Tally| {
            tally.rows += rows;
            tally.labelled += if label.is_some() { rows } else { 0 };
            tally.fraud += if label == Some(Label::Fraud) { rows } else { 0 };
        };
        add(&mut self.all);
        add(self.verdicts.entry(verdict.to_owned()).or_default());
        reasons.for_each(|rule| add(self.rules.entry(rule.to_owned()).or_default()));
    }
}

fn percentage(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { rows, labelled, fraud } = self.all;
        writeln!(f, "{rows} verdicts; {labelled} rows had labels, {fraud} of them fraud")?;
        for (title, tallies) in [("RULE", &self.rules), ("VERDICT", &self.verdicts)] {
            writeln!(f, "\n{title:24} {:>8} {:>10} {:>8}", "ROWS", "PRECISION", "RECALL")?;
            for (name, tally) in tallies {
                let (precision, recall) =
                    (percentage(tally.fraud, tally.labelled), percentage(tally.fraud, fraud));
                writeln!(f, "{name:24} {:>8} {precision:>10} {recall:>8}", tally.rows)?;
            }
        }
        Ok(())
    }
}
