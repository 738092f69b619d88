//! Documents that are unusual or damaged, made by the tests.

use std::{fs, process::Command};

use federation_sdk::{Outcome, Reason};
use serde_json::Value;
use tempfile::TempDir;

use super::{harness, scan, texts};
use crate::file_type::FileType;

const SENTENCE: &str = "Deliver twelve boxes on Monday";

/// A PDF with one page for each of `pages`, which holds entries for the page's
/// dictionary. All pages draw `content`, which may use the font /F and the image /I.
fn pdf(pages: &[&str], content: &str, (filter, image): (&str, &[u8])) -> Vec<u8> {
    let stream = |entries: &str, data: &[u8]| {
        let head = format!("<< {entries} /Length {} >>\nstream\n", data.len());
        [head.as_bytes(), data, b"\nendstream"].concat()
    };
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", page + 5)).collect();
    let image_entries = format!(
        "/Subtype /Image /Width 99 /Height 99 /ColorSpace /DeviceGray /BitsPerComponent {} \
         /Filter /{filter}",
        if filter.starts_with("CCITT") || filter.starts_with("JBIG2") { 1 } else { 8 }
    );
    let mut objects = vec![
        b"<< /Type /Catalog /Pages 2 0 R >>".to_vec(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()).into(),
        stream("", content.as_bytes()),
        stream(&image_entries, image),
    ];
    objects.extend(pages.iter().map(|entries| {
        format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 400 60] {entries} /Contents 3 0 R \
             /Resources << /XObject << /I 4 0 R >> \
             /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >>"
        )
        .into_bytes()
    }));
    let (mut file, size) = (b"%PDF-1.4\n".to_vec(), objects.len() + 1);
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), &object, b"\nendobj\n"].concat());
    }
    table += &format!("trailer << /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len());
    [file, table.into()].concat()
}

fn text_pdf(pages: &[&str], content: &str) -> Vec<u8> {
    pdf(pages, content, ("FlateDecode", b""))
}

fn line(left: u32, text: &str) -> String {
    format!("BT /F 12 Tf {left} 25 Td ({text}) Tj ET ")
}

/// Converts a PDF of one page to an image, with `pdftoppm`'s option for the format.
fn image(pdf: &[u8], format: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("page.pdf"), pdf).unwrap();
    let mut command = Command::new("pdftoppm");
    command.args([format, "-r", "300", "page.pdf", "image"]).current_dir(&folder);
    assert!(command.status().unwrap().success());
    fs::remove_file(folder.path().join("page.pdf")).unwrap();
    fs::read(fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path()).unwrap()
}

struct Reading {
    outcome: Outcome,
    pages: Vec<String>,
    low_confidence: Option<Value>,
}

async fn read(document: &[u8]) -> Reading {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("document");
    fs::write(&path, document).unwrap();
    let outcome = harness(&folder).run(&scan(path)).await.outcome().clone();
    let file = |extension: &str| {
        let mut files = texts(&folder).into_iter();
        let path = files.find(|path| path.extension().unwrap() == extension)?;
        Some(fs::read_to_string(path).unwrap())
    };
    let text = file("txt").unwrap_or_default();
    let pages = text.split('\x0c').map(|page| page.trim().to_owned()).collect();
    let low_confidence = file("json").map(|json| serde_json::from_str(&json).unwrap());
    Reading { outcome, pages, low_confidence }
}

#[tokio::test]
async fn a_pdf_is_read_whatever_precedes_its_header() {
    let plain = text_pdf(&[""], &line(20, SENTENCE));
    for prefix in ["\u{feff}", "\r\n", &"Content-Type: application/pdf\r\n".repeat(30)] {
        assert_eq!(read(&[prefix.as_bytes(), &plain].concat()).await.pages, [SENTENCE]);
    }
}

#[tokio::test]
async fn other_formats_that_tesseract_knows_are_read() {
    let pgm = image(&text_pdf(&[""], &line(20, SENTENCE)), "-gray");
    assert_eq!(read(&pgm).await.pages, [SENTENCE]);

    // The same pixels as a BigTIFF: a header, the pixels, and one directory.
    let (width, height) = (1667u64, 250);
    let pixels = &pgm[pgm.len() - 1667 * 250..];
    let mut tiff = [&b"II+\0\x08\0\0\0"[..], &(16 + width * height).to_le_bytes(), pixels].concat();
    let tags =
        [(256u16, width), (257, height), (258, 8), (262, 1), (273, 16), (279, width * height)];
    tiff.extend((tags.len() as u64).to_le_bytes());
    for (tag, value) in tags {
        tiff.extend(
            [&tag.to_le_bytes()[..], &[4, 0], &1u64.to_le_bytes(), &value.to_le_bytes()].concat(),
        );
    }
    tiff.extend([0; 8]);
    assert_eq!(read(&tiff).await.pages, [SENTENCE]);
}

#[test]
fn an_archive_of_pdfs_or_text_that_starts_like_an_image_has_no_type() {
    for head in [&b"PK\x03\x04 a.pdf%PDF-1.4"[..], b"GIFTS.png\n/a.png", b"BMW.png\n/scans/a.png"] {
        assert_eq!(FileType::of(head), None, "{}", head.escape_ascii());
    }
}

#[tokio::test]
async fn only_the_part_of_a_page_inside_its_crop_box_is_read() {
    let spread = line(20, "This is the left half") + &line(220, "This is the right half");
    let halves = text_pdf(&["/CropBox [0 0 200 60]", "/CropBox [200 0 400 60]"], &spread);
    assert_eq!(read(&halves).await.pages, ["This is the left half", "This is the right half"]);
}

#[tokio::test]
async fn a_pdf_with_an_image_that_cannot_be_decoded_is_dead() {
    let noise: Vec<u8> = (0..3000u32).map(|n| (n * n / 7 + 77) as u8).collect();
    let jpeg = image(&text_pdf(&[""], &line(20, SENTENCE)), "-jpeg");
    let draw = "400 0 0 60 0 0 cm /I Do";
    for (filter, data, cause) in [
        ("FlateDecode", &noise[..], "flate"),
        ("LZWDecode", &noise, "LZW"),
        ("CCITTFaxDecode", &noise, "CCITTFax"),
        ("JBIG2Decode", &noise, "JBIG2"),
        ("JPXDecode", &noise, "JPX"),
        ("DCTDecode", &noise, "jpeg"),
        ("DCTDecode", &jpeg[..jpeg.len() / 2], "cut short"),
    ] {
        let outcome = read(&pdf(&[""], draw, (filter, data))).await.outcome;
        assert_eq!(outcome.reason(), Some(Reason::Rejected), "{filter}: {outcome:?}");
        assert!(
            outcome.error().unwrap().to_lowercase().contains(&cause.to_lowercase()),
            "{outcome:?}"
        );
    }
    assert_eq!(read(&pdf(&[""], draw, ("DCTDecode", &jpeg))).await.outcome, Outcome::Done);
}

#[tokio::test]
async fn a_harmless_flaw_or_a_blank_page_is_no_damage() {
    let flawed = text_pdf(&[""], &(line(20, SENTENCE) + "nonsense Q"));
    assert_eq!(read(&flawed).await.pages, [SENTENCE]);
    let blank = read(&text_pdf(&[""], "")).await;
    assert_eq!((blank.outcome, blank.low_confidence), (Outcome::Done, None));
}

#[tokio::test]
async fn a_single_line_is_read_in_any_rotation() {
    let content = line(20, SENTENCE);
    let reading = read(&text_pdf(&["/Rotate 90", "/Rotate 180", "/Rotate 270"], &content)).await;
    assert_eq!((reading.pages, reading.low_confidence), (vec![SENTENCE.to_owned(); 3], None));
    for format in ["-png", "-tiff"] {
        let upside_down = image(&text_pdf(&["/Rotate 180"], &content), format);
        assert_eq!(read(&upside_down).await.pages, [SENTENCE], "{format}");
    }
}

#[tokio::test]
async fn a_page_that_reads_badly_is_listed_beside_the_text() {
    let mirrored = format!("-1 0 0 1 400 0 cm {}", line(10, SENTENCE));
    let halves = ["/CropBox [0 0 200 60]", "/CropBox [200 0 400 60]"];
    let reading = read(&text_pdf(&halves, &(line(10, SENTENCE) + &mirrored))).await;
    assert_eq!((reading.outcome, &*reading.pages[0]), (Outcome::Done, SENTENCE));
    let listed = reading.low_confidence.unwrap();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["page"]), (1, &2.into()));
    assert!(listed[0]["confidence"].as_u64().unwrap() < 70);
}
