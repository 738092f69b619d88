//! A company's summary, made from the results of its filings.

use std::collections::BTreeMap;

use federation_sdk::{Context, JobError, JobState};
use serde::Serialize;

use crate::{
    filings::{Filing, Saved},
    ids::{Accession, Cik},
};

#[derive(Serialize)]
pub struct Summary {
    cik: Cik,
    /// How many filings are on disk.
    pub saved: u64,
    bytes: u64,
    /// The saved filings, by form.
    forms: BTreeMap<String, u64>,
    /// The filings that were dead or cancelled when the summary was made.
    pub failed: Vec<Accession>,
}

impl Summary {
    /// `ctx` is that of the company's last step.
    pub async fn of_filings(cik: Cik, ctx: &Context) -> Result<Self, JobError> {
        let mut summary =
            Self { cik, saved: 0, bytes: 0, forms: BTreeMap::new(), failed: Vec::new() };
        let mut children = ctx.children();
        while let Some(child) = children.next().await? {
            let filing: Filing = child.envelope().payload()?;
            if child.state() != JobState::Done {
                summary.failed.push(filing.accession);
                continue;
            }
            summary.saved += 1;
            // A filing that an older release saved has no result.
            summary.bytes += child.result::<Option<Saved>>()?.map_or(0, |saved| saved.bytes);
            *summary.forms.entry(filing.form.unwrap_or("unknown".into())).or_default() += 1;
        }
        Ok(summary)
    }
}
