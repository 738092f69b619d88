use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use federation_tests::*;
use serde_json::json;

#[tokio::test]
async fn a_batch_of_ciks_ends_with_its_filings_and_four_replicas_share_one_limit() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let answer = async move |uri: Uri| {
        seen.lock().unwrap().push(Instant::now());
        let numbers: Vec<_> = (0..60).map(|number| format!("0000000007-25-{number:06}")).collect();
        match uri.path() {
            "/submissions/CIK0000000007.json" => {
                json!({"filings": {"recent": {"accessionNumber": numbers, "form": vec!["4"; 60]}}})
                    .to_string()
            }
            path => path.to_owned(),
        }
    };
    let began = Instant::now();
    let url = crate::serve(Router::new().fallback(answer)).await;
    let (site, _database) = crate::site_with_ledger(&["edgar.ciks", "edgar.filings"]).await;
    let site = site.with("EDGAR_DATA_URL", &url).with("EDGAR_ARCHIVES_URL", &url);
    assert_has(&site.start("cik-worker ciks").ended().await.exits(2).stderr, "--user-agent");
    let site = site.with("EDGAR_USER_AGENT", "Tests tests@example.org");
    let _workers = ["ciks", "filings", "filings", "filings", "filings"]
        .map(|kind| site.start(&format!("cik-worker {kind}")));
    site.write("ciks.csv", "CIK\nCIK0000000007\n");
    site.fedctl("batch submit companies edgar.ciks ciks.csv").await.exits(0);
    assert_eq!(site.fedctl("batch wait companies --json").await.exits(0).json()["done"], 62);

    let saved =
        std::fs::read_to_string(site.path("edgar-output/7/0000000007-25-000059.txt")).unwrap();
    assert_eq!(saved, "/Archives/edgar/data/7/000000000725000059/0000000007-25-000059.txt");
    // A busy machine can only delay a request, so this holds however late the server sees them.
    let requests = requests.lock().unwrap();
    let since_submit =
        site.path("ciks.csv").metadata().unwrap().modified().unwrap().elapsed().unwrap();
    let start = began.max(Instant::now() - since_submit);
    assert_eq!(requests.len(), 61);
    assert!(
        requests
            .iter()
            .zip(0..)
            .all(|(at, number)| *at - start >= Duration::from_millis(100) * number)
    );
}

#[tokio::test]
async fn a_filing_listed_under_several_companies_is_saved_for_each() {
    const ACCESSION: &str = "0000000007-25-000001";
    let answer = async |uri: Uri| match uri.path().starts_with("/submissions/") {
        true => json!({"filings": {"recent": {"accessionNumber": [ACCESSION], "form": ["4"]}}})
            .to_string(),
        false => "the filing".to_owned(),
    };
    let url = crate::serve(Router::new().fallback(answer)).await;
    let (site, _database) = crate::site_with_ledger(&["edgar.ciks", "edgar.filings"]).await;
    let site = site.with("EDGAR_DATA_URL", &url).with("EDGAR_ARCHIVES_URL", &url);
    let site = site.with("EDGAR_USER_AGENT", "Tests tests@example.org");
    let _worker = site.start("cik-worker all");
    site.write("ciks.csv", "cik\n7\n8\n9\n");
    site.fedctl("batch submit companies edgar.ciks ciks.csv").await.exits(0);
    assert_eq!(site.fedctl("batch wait companies --json").await.exits(0).json()["done"], 9);
    for cik in [7, 8, 9] {
        let saved = std::fs::read(site.path(&format!("edgar-output/{cik}/{ACCESSION}.txt")));
        assert_eq!(saved.unwrap(), b"the filing");
    }
}

/// A site whose SEC lists three filings for company 7, and has lost the third.
async fn with_a_lost_filing(site: Site) -> Site {
    let answer = async |uri: Uri| {
        let numbers = [1, 2, 3].map(|number| format!("0000000007-25-00000{number}"));
        let recent = json!({"accessionNumber": numbers, "form": ["10-K", "8-K", "8-K"]});
        match uri.path() {
            "/submissions/CIK0000000007.json" => {
                Ok(json!({"filings": {"recent": recent}}).to_string())
            }
            path if path.ends_with("3.txt") => Err(StatusCode::NOT_FOUND),
            _ => Ok("the filing".to_owned()),
        }
    };
    let url = crate::serve(Router::new().fallback(answer)).await;
    site.write("ciks.csv", "cik\n7\n");
    let site = site.with("EDGAR_DATA_URL", &url).with("EDGAR_ARCHIVES_URL", &url);
    site.with("EDGAR_USER_AGENT", "Tests tests@example.org")
}

#[tokio::test]
async fn a_company_in_a_batch_ends_with_a_summary_of_its_filings() {
    let (site, _database) = crate::site_with_ledger(&["edgar.ciks", "edgar.filings"]).await;
    let site = with_a_lost_filing(site).await;
    let _worker = site.start("cik-worker all");
    site.fedctl("batch submit companies edgar.ciks ciks.csv").await.exits(0);
    assert_eq!(site.fedctl("batch wait companies --json").await.exits(1).json()["dead"], 1);
    assert_eq!(
        site.fedctl("batch results companies --queue edgar.ciks").await.exits(0).json()["result"],
        json!({"cik": 7, "saved": 2, "bytes": 20, "forms": {"10-K": 1, "8-K": 1},
               "failed": ["0000000007-25-000003"]})
    );
}

#[tokio::test]
async fn a_published_company_needs_no_database_even_if_its_lister_has_one() {
    for lister_has_database in [false, true] {
        let (site, _database) = crate::site_with_ledger(&["edgar.ciks", "edgar.filings"]).await;
        let site = with_a_lost_filing(site).await;
        let plain = site.with("FEDERATION_DATABASE_URL", "");
        let lister = if lister_has_database { &site } else { &plain }.start("cik-worker ciks");
        let downloader = plain.start("cik-worker filings");
        plain.fedctl("publish edgar.ciks ciks.csv").await.exits(0);
        site.until_ready("edgar.dlq", 1).await;
        lister.until_logged("job done").await;
        assert_eq!(std::fs::read_dir(site.path("edgar-output/7")).unwrap().count(), 2);
        assert!(!downloader.log().contains("has no database"));
    }
}
