use std::{fs, io::Cursor, path::Path};

use federation_sdk::{Outcome, Reason, testing::Harness};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use crate::{
    handler::{Reader, Scan},
    output::Output,
    tiff,
};

mod documents;

fn harness(folder: &TempDir) -> Harness<Scan> {
    Harness::new(Reader { output: Output::new(folder.path().join("out")) }).with_key("a")
}

fn scan(path: impl AsRef<Path>) -> Scan {
    Scan { path: Path::new(env!("CARGO_MANIFEST_DIR")).join(path), language: None }
}

fn texts(folder: &TempDir) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(folder.path().join("out")).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.is_file()).collect()
}

#[tokio::test]
async fn every_format_is_read_a_page_at_a_time_in_any_rotation() {
    for (name, pages) in [
        ("handbook.pdf", &["first page", "second page", "third page", "fourth page"][..]),
        ("fax.tif", &["first sheet", "second sheet"]),
        ("notice-upside-down.png", &["night shift"]),
        ("receipt.jpg", &["twelve boxes"]),
    ] {
        let folder = TempDir::new().unwrap();
        let report = harness(&folder).run(&scan(Path::new("samples").join(name))).await;
        assert_eq!(report.outcome(), &Outcome::Done);
        let text = fs::read_to_string(&texts(&folder)[0]).unwrap();
        assert_eq!(text.split('\x0c').count(), pages.len(), "{text}");
        assert!(text.split('\x0c').zip(pages).all(|(text, words)| text.contains(words)), "{text}");
    }
}

#[tokio::test]
async fn a_rerun_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let mut seen = Vec::new();
    for _ in 0..2 {
        assert_eq!(
            harness(&folder).run(&scan("samples/receipt.jpg")).await.outcome(),
            &Outcome::Done
        );
        seen.extend(texts(&folder).iter().map(|path| path.metadata().unwrap().modified().unwrap()));
    }
    assert!(matches!(seen[..], [first, second] if first == second), "{seen:?}");
}

#[tokio::test]
async fn a_stopping_worker_hands_the_job_back_and_the_next_run_resumes() {
    let folder = TempDir::new().unwrap();
    let harness = harness(&folder).with_stopping(true);
    assert_eq!(harness.run(&scan("samples/fax.tif")).await.outcome().name(), "snoozed");
    assert_eq!(harness.run(&scan("samples/fax.tif")).await.outcome(), &Outcome::Done);
    assert!(fs::read_to_string(&texts(&folder)[0]).unwrap().contains("first sheet"));
}

#[tokio::test]
async fn a_document_that_can_never_be_read_is_dead_with_its_cause() {
    let folder = TempDir::new().unwrap();
    let written = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        scan(folder.path().join(name))
    };
    let cut = |name: &str| {
        let whole = fs::read(scan(Path::new("samples").join(name)).path).unwrap();
        written(name, &whole[..whole.len() / 3])
    };
    let list_of_files = scan("samples/receipt.jpg").path.display().to_string();
    for (job, cause) in [
        (scan("fixtures/encrypted.pdf"), "is encrypted"),
        (cut("handbook.pdf"), "is broken"),
        (cut("fax.tif"), "is broken"),
        (cut("notice-upside-down.png"), "is broken"),
        (cut("receipt.jpg"), "is broken"),
        (written("list.png", list_of_files.as_bytes()), "is not a PDF"),
        (scan("samples"), "is not a file"),
        (Scan { language: Some("eng+xyz".into()), ..scan("samples/receipt.jpg") }, "\"xyz\""),
    ] {
        let report = harness(&folder).run(&job).await;
        assert_eq!(report.outcome().reason(), Some(Reason::Rejected), "{:?}", job.path);
        assert!(report.outcome().error().unwrap().contains(cause), "{report:?}");
    }
    assert!(texts(&folder).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]
    #[test]
    fn counting_the_pages_of_a_damaged_tiff_ends(at: prop::sample::Index, byte: u8) {
        let mut bytes = include_bytes!("../samples/fax.tif").to_vec();
        *at.get_mut(&mut bytes) = byte;
        prop_assert!(tiff::count_pages(Cursor::new(bytes)).is_none_or(|pages| pages <= 3));
    }
}
