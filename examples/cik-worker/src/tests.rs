use std::{io, time::Duration};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use federation_sdk::{JobId, Outcome, Reason, testing::Harness};
use futures_util::{StreamExt, stream};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::ids::{Accession, Cik};

async fn answer(uri: Uri) -> Response {
    let page =
        |numbers: &[&str], forms: &[&str]| json!({"accessionNumber": numbers, "form": forms});
    let first = |recent: Value, older: &str| {
        json!({"filings": {"recent": recent, "files": [{"name": older}]}}).to_string()
    };
    let recent = page(&["0000000009-25-000001", "0000000001-25-000002"], &["10-K", "8-K"]);
    match uri.path().trim_start_matches("/Archives/edgar/data") {
        "/submissions/CIK0000000001.json" => {
            first(recent, "CIK0000000001-submissions-001.json").into_response()
        }
        "/submissions/CIK0000000001-submissions-001.json" => {
            page(&["0000000001-98-000003"], &["10-K"]).to_string().into_response()
        }
        "/submissions/CIK0000000002.json" => first(recent, "../../secret").into_response(),
        "/1/000000000925000001/0000000009-25-000001.txt" | "/1/0000000001-98-000003.txt" => {
            b"whole \xff".into_response()
        }
        path if path.starts_with("/2/") => {
            let cut = stream::once(tokio::time::sleep(Duration::from_millis(50)))
                .map(|()| Err(io::Error::other("cut")));
            Body::from_stream(stream::iter([Ok("half")]).chain(cut)).into_response()
        }
        path if path.starts_with("/3/") => StatusCode::BAD_GATEWAY.into_response(),
        path if path.starts_with("/4/") => {
            (StatusCode::FORBIDDEN, "<Code>AccessDenied</Code>").into_response()
        }
        path if path.starts_with("/5/") => {
            (StatusCode::FORBIDDEN, "Request Rate Threshold Exceeded").into_response()
        }
        path if path.starts_with("/6/") => StatusCode::TOO_MANY_REQUESTS.into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn edgar() -> Edgar {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url: url::Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    let settings = Settings {
        user_agent: "Tests tests@example.org".into(),
        data_url: url.clone(),
        archives_url: url,
    };
    Edgar::new(settings, &Config::from_url("amqp://:unused@127.0.0.1").unwrap()).unwrap()
}

#[tokio::test]
async fn a_company_yields_one_keyed_job_for_each_filing_on_every_page() {
    let harness = Harness::new(Lister { edgar: edgar().await });
    for cik in [json!(1), json!("0000000001"), json!("CIK0000000001")] {
        assert_eq!(harness.run_payload(&json!({"cik": cik})).await.follow_ups().len(), 3);
    }
    let report = harness.run_payload(&json!({"cik": 1, "forms": ["10-k"]})).await;
    let keyed = ["1/0000000009-25-000001", "0000000001-98-000003"]
        .map(|key| JobId::for_key(&"edgar.filings".parse().unwrap(), key));
    assert_eq!(report.follow_ups().iter().map(|job| job.id()).collect::<Vec<_>>(), keyed);
    for cik in [2, 404] {
        let report = harness.run_payload(&json!({"cik": cik})).await;
        assert_eq!(
            (report.outcome().reason(), report.follow_ups().len()),
            (Some(Reason::Rejected), 0)
        );
    }
}

#[tokio::test]
async fn a_filing_is_saved_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let harness =
        Harness::new(Downloader { edgar: edgar().await, output_dir: folder.path().into() });
    std::fs::create_dir(folder.path().join("7")).unwrap();
    std::fs::write(folder.path().join("7/0000000009-25-000001.txt"), "there already").unwrap();
    for (cik, accession, outcome) in [
        (1, "0000000009-25-000001", "done"),
        (1, "0000000001-98-000003", "done"),
        (7, "0000000009-25-000001", "done"),
        (2, "0000000009-25-000001", "retry"),
        (3, "0000000009-25-000001", "retry"),
        (4, "0000000009-25-000001", "dead"),
        (8, "0000000009-25-000001", "dead"),
        (1, "../../../etc/passwd", "dead"),
    ] {
        let report = harness.run_payload(&json!({"cik": cik, "accession": accession})).await;
        assert_eq!(report.outcome().name(), outcome, "{cik}: {report:?}");
    }
    assert_eq!(
        std::fs::read(folder.path().join("1/0000000009-25-000001.txt")).unwrap(),
        b"whole \xff"
    );
    assert_eq!(std::fs::read_dir(folder.path().join("2")).unwrap().count(), 0);
}

#[tokio::test]
async fn throttling_holds_every_job_for_as_long_as_the_block_lasts() {
    for throttled in [5, 6] {
        let folder = tempfile::tempdir().unwrap();
        let harness =
            Harness::new(Downloader { edgar: edgar().await, output_dir: folder.path().into() });
        for cik in [throttled, 1] {
            let report = harness
                .run_payload(&json!({"cik": cik, "accession": "0000000009-25-000001"}))
                .await;
            assert!(
                matches!(report.outcome(), Outcome::Unavailable { hold, .. } if hold.as_secs() > 540),
                "{report:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]
    #[test]
    fn an_identifier_is_only_ever_digits_and_dashes(text in "(CIK)?[0-9]{8,10}[-/.+é]?([0-9]{2}[-/][0-9]{6})?") {
        let cik = Cik::try_from(json!(text)).map(|cik| cik.to_string());
        let accession = Accession::try_from(text).map(|accession| accession.to_string());
        for name in cik.into_iter().chain(accession) {
            prop_assert!(name.chars().all(|c| c.is_ascii_digit() || c == '-'));
        }
    }
}
