//! Transactions that stay open, and so keep Postgres from removing the ledger's old rows.

use federation_sdk::internal::OpenTransaction;

use super::{Check, Finding};
use crate::text::{counted, span};

pub fn long_transaction(open: &OpenTransaction) -> Finding {
    let time = open.open_for.map(|time| format!("{} and ", span(time))).unwrap_or_default();
    let fault = format!(
        "a transaction has been open for {time}{}, so the ledger's tables grow and its scans slow",
        counted(open.transactions, "other transaction")
    );
    let remedy = "end it, for a process with `SELECT pg_terminate_backend(PID)`, or drop the slot";
    Finding::new(Check::LongTransaction, &open.name, fault, remedy)
}
