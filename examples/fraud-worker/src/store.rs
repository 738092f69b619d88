//! Stores verdicts in SQLite or Postgres, with the same SQL for both.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use federation_sdk::JobId;
use futures_util::TryStreamExt;
use sqlx::{AnyPool, any::AnyPoolOptions};
use tokio::sync::OnceCell;

use crate::{
    report::Report,
    row::{Label, Row},
    rules::Assessment,
};

/// Amounts are text, because SQLite would turn a decimal into a float.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS fraud_verdicts (
    job_id TEXT PRIMARY KEY,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    amount TEXT NOT NULL,
    score BIGINT NOT NULL,
    verdict TEXT NOT NULL,
    reasons TEXT NOT NULL,
    is_fraud BIGINT
)";

pub struct Store {
    pool: AnyPool,
    is_sqlite: bool,
    prepared: OnceCell<()>,
}

impl Store {
    /// Connects on first use, so that a worker can start while the database is down.
    pub fn new(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let is_sqlite = url.starts_with("sqlite:");
        let url = match url {
            _ if is_sqlite && !url.contains('?') => format!("{url}?mode=rwc"),
            _ if is_sqlite || url.starts_with("postgres") => url.to_owned(),
            _ => bail!("DATABASE_URL must start with sqlite: or postgres:"),
        };
        let pool = AnyPoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(8));
        let pool = pool.connect_lazy(&url).context("DATABASE_URL is not a database's URL")?;
        Ok(Self { pool, is_sqlite, prepared: OnceCell::new() })
    }

    async fn pool(&self) -> Result<&AnyPool> {
        let prepare = async || {
            if self.is_sqlite {
                // Write-ahead logging lets several workers and a report use the file at once.
                sqlx::query("PRAGMA journal_mode = WAL").execute(&self.pool).await?;
            }
            sqlx::query(TABLE).execute(&self.pool).await.map(drop)
        };
        self.prepared
            .get_or_try_init(prepare)
            .await
            .context("cannot open the database of verdicts")?;
        Ok(&self.pool)
    }

    pub async fn save(&self, id: JobId, row: &Row, assessment: &Assessment<'_>) -> Result<()> {
        // Postgres refuses NUL in text. That error would count as an outage, and the one
        // row would pause the worker again and again.
        let name = |name: &str| name.replace('\0', "\u{fffd}");
        sqlx::query(
            "INSERT INTO fraud_verdicts (job_id, sender, recipient, amount, score, verdict, reasons, is_fraud)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (job_id) DO UPDATE SET sender = $2, recipient = $3, amount = $4, score = $5,
                 verdict = $6, reasons = $7, is_fraud = $8",
        )
        .bind(id.to_string())
        .bind(name(&row.name_orig))
        .bind(name(&row.name_dest))
        .bind(row.amount.0.to_string())
        .bind(i64::from(assessment.score))
        .bind(assessment.verdict.name())
        .bind(assessment.reasons.join(" "))
        .bind(row.is_fraud.map(|label| i64::from(u8::from(label))))
        .execute(self.pool().await?)
        .await
        .context("cannot save the verdict")?;
        Ok(())
    }

    pub async fn report(&self) -> Result<Report> {
        let query = "SELECT verdict, reasons, coalesce(is_fraud, -1), count(*) FROM fraud_verdicts GROUP BY 1, 2, 3";
        let mut groups =
            sqlx::query_as::<_, (String, String, i64, i64)>(query).fetch(self.pool().await?);
        let mut report = Report::default();
        while let Some((verdict, reasons, label, count)) = groups.try_next().await? {
            let label =
                (label >= 0).then_some(if label == 1 { Label::Fraud } else { Label::Honest });
            report.add(&verdict, reasons.split_whitespace(), label, count.unsigned_abs());
        }
        Ok(report)
    }
}
