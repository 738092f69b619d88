//! The `edgar.ciks` job: lists a company's filings, and publishes a job for each. In a
//! batch it then runs a second time, to sum them up.

use std::collections::HashSet;

use federation_sdk::{Context, Handler, Job, JobError, JobResult, PublishOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    edgar::Edgar,
    filings::Filing,
    ids::{Accession, Cik},
    summary::Summary,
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
    /// Set in the company's last step, which shares this queue so that it needs none of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub is_last_step: bool,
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
        if company.is_last_step {
            let summary = Summary::of_filings(company.cik, ctx).await?;
            tracing::info!(cik = %company.cik, saved = summary.saved, failed = summary.failed.len(), "company done");
            return ctx.set_result(&summary);
        }
        let filings = self.filings(&company).await?;
        tracing::info!(cik = %company.cik, filings = filings.len(), "filings listed");
        let jobs = filings.into_iter().map(|filing| {
            let options = PublishOptions::new().with_key(filing.key());
            (filing, options)
        });
        // A join needs a database in every worker, and only a batch makes sure of that.
        if ctx.envelope().batch().is_some() && ctx.keeps_checkpoints() {
            let last_step = Company { is_last_step: true, ..company };
            ctx.fan_out_with(jobs).despite_failures().then(&last_step).await?;
        } else {
            for (filing, options) in jobs {
                ctx.publish_with(&filing, options).await?;
            }
        }
        Ok(())
    }
}

impl Lister {
    /// Fetches all pages before any job is published, so that the retry after a failed
    /// fetch publishes no duplicates.
    async fn filings(&self, company: &Company) -> Result<Vec<Filing>, JobError> {
        let (mut seen, mut filings) = (HashSet::new(), Vec::new());
        for page in self.pages(company.cik).await? {
            for (accession, form) in page.accession_number.into_iter().zip(page.form) {
                if company.wants(form.as_deref()) && seen.insert(accession.clone()) {
                    filings.push(Filing { cik: company.cik, accession, form });
                }
            }
        }
        Ok(filings)
    }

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
