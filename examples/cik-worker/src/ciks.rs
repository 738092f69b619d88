//! The `edgar.ciks` job: lists a company's filings, and publishes a job for each.

use std::collections::HashSet;

use federation_sdk::{Context, Handler, Job, JobError, JobResult, PublishOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    edgar::Edgar,
    filings::Filing,
    ids::{Accession, Cik},
};

/// A company whose filings are wanted.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "edgar.ciks")]
pub struct Company {
    /// Such as 320193, "0000320193" or "CIK0000320193".
    pub cik: Cik,
    /// Only these forms, such as `10-K`. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forms: Option<Vec<String>>,
}

impl Job for Company {
    const QUEUE: &'static str = "edgar.ciks";
}

impl Company {
    fn wants(&self, form: Option<&str>) -> bool {
        let forms = self.forms.as_deref().unwrap_or_default();
        forms.is_empty()
            || forms
                .iter()
                .any(|wanted| form.is_some_and(|form| form.eq_ignore_ascii_case(wanted.trim())))
    }
}

#[derive(Deserialize)]
struct Submissions {
    filings: Filings,
}

#[derive(Deserialize)]
struct Filings {
    recent: Page,
    #[serde(default)]
    files: Vec<OlderPage>,
}

#[derive(Deserialize)]
struct OlderPage {
    name: String,
}

/// SEC lists filings as columns of equal length.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    accession_number: Vec<Accession>,
    form: Vec<Option<String>>,
}

pub struct Lister {
    pub edgar: Edgar,
}

impl Handler for Lister {
    type Job = Company;

    async fn handle(&self, company: Company, ctx: &Context) -> JobResult {
        let mut seen = HashSet::new();
        // All pages are fetched before any job is published, so that the retry after a
        // failed fetch publishes no duplicates.
        for page in self.pages(company.cik).await? {
            for (accession, form) in page.accession_number.into_iter().zip(page.form) {
                if company.wants(form.as_deref()) && seen.insert(accession.clone()) {
                    let filing = Filing { cik: company.cik, accession, form };
                    ctx.publish_with(&filing, PublishOptions::new().with_key(filing.key())).await?;
                }
            }
        }
        tracing::info!(cik = %company.cik, filings = seen.len(), "filings listed");
        Ok(())
    }
}

impl Lister {
    async fn pages(&self, cik: Cik) -> Result<Vec<Page>, JobError> {
        let Submissions { filings } =
            self.edgar.submissions(&format!("{}.json", cik.padded())).await?;
        let mut pages = vec![filings.recent];
        for OlderPage { name } in filings.files {
            if !name.starts_with("CIK")
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
            {
                return Err(JobError::dead_letter(format!(
                    "SEC names a page {name:?}, which is not a page's name"
                )));
            }
            pages.push(self.edgar.submissions(&name).await?);
        }
        match pages.iter().all(|page| page.form.len() == page.accession_number.len()) {
            true => Ok(pages),
            false => Err("the columns of SEC's list differ in length".into()),
        }
    }
}
