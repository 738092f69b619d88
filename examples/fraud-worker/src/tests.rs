use federation_sdk::{
    Outcome, Reason,
    testing::{Harness, TestDatabase},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::value::RawValue;

use super::*;

fn row(amount: &str, balance: &str, label: &str) -> Box<RawValue> {
    let text = format!(
        r#"{{"step": 12, "type": "TRANSFER", "amount": {amount}, "nameOrig": "C1", "oldbalanceOrg": {balance},
            "newbalanceOrig": 0.0, "nameDest": "C2", "oldbalanceDest": 1, "newbalanceDest": 2, "isFraud": {label}}}"#
    );
    RawValue::from_string(text).unwrap()
}

fn reasons(row: &RawValue) -> Vec<String> {
    let payment = serde_json::from_str::<Row>(row.get()).unwrap().payment();
    Rules::built_in().unwrap().assess(&payment).reasons.into_iter().map(str::to_owned).collect()
}

fn harness(url: &str) -> Harness<Row> {
    Harness::new(Scorer {
        rules: Rules::built_in().unwrap(),
        store: Store::new(url).unwrap(),
        review_within: None,
    })
}

#[tokio::test]
async fn a_second_run_adds_no_verdict_in_either_database() {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), TestDatabase::start().unwrap());
    for url in [format!("sqlite://{}/fraud.db", folder.path().display()), postgres.url()] {
        for (key, row) in [
            ("a", row("5", "5", "1.0")),
            ("a", row("5", "5", "1.0")),
            ("b", row("9", "5", "0")),
            ("c", row("9", "5", "null")),
        ] {
            assert_eq!(
                harness(&url).with_key(key).run_payload(&row).await.outcome(),
                &Outcome::Done
            );
        }
        let report = Store::new(&url).unwrap().report().await.unwrap().to_string();
        let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(report.starts_with("3 verdicts; 2 rows had labels, 1 of them fraud"), "{report}");
        assert!(
            report.contains("empties_account 3 50.0% 100.0%") && report.contains("block 1 100.0%"),
            "{report}"
        );
    }
}

#[tokio::test]
async fn a_bad_amount_is_dead_and_a_missing_database_is_an_outage() {
    let harness = harness("sqlite:///no/such/folder/fraud.db");
    let report = harness.run_payload(&row("\"much\"", "5", "0")).await;
    assert_eq!(report.outcome().reason(), Some(Reason::Undecodable));
    assert!(report.outcome().error().unwrap().starts_with("payload.amount"));
    assert_eq!(harness.run_payload(&row("5", "5", "0")).await.outcome().name(), "unavailable");
}

#[test]
fn a_faulty_rules_file_names_its_fault() {
    let rules = include_str!("../rules.toml");
    assert!(Rules::parse(&format!("\u{feff}{}", rules.replace('\n', "\r\n"))).is_ok());
    for (from, to, fault) in [
        ("amount_over", "amount_above", "amount_above"),
        ("at_night", "large_transfer", "two rules"),
    ] {
        let error = Rules::parse(&rules.replace(from, to)).err().unwrap().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]
    #[test]
    fn one_cent_counts_at_any_size_and_a_label_never_does(whole in 1u64.., cents in 0..99) {
        let (amount, more) = (format!("{whole}.{cents:02}"), format!("{whole}.{:02}", cents + 1));
        let is_exact = |row: &RawValue| reasons(row).contains(&"takes_exact_balance".to_owned());
        prop_assert!(is_exact(&row(&amount, &amount, "0")) && !is_exact(&row(&amount, &more, "0")));
        prop_assert_eq!(reasons(&row(&amount, &more, "0")), reasons(&row(&amount, &more, "1")));
    }
}
