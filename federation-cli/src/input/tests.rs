use clap::Parser;
use proptest::{collection::vec, prelude::*};
use serde_json::json;

use super::{Options, Record, Spool};

#[derive(Parser)]
pub(super) struct Flags {
    #[command(flatten)]
    pub options: Options,
}

/// The payloads of a file, or the error. `SCHEMA` in `flags` stands for a small schema.
fn read(name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Result<Vec<String>, String> {
    let properties = json!({"path": {"type": "string"}, "side": {"enum": ["FRONT"]}, "pageCount": {"$ref": "#/$defs/n"}});
    let defs = json!({"n": {"type": ["integer", "null"], "minimum": 0}});
    let schema = json!({"properties": properties, "required": ["path"], "$defs": defs});
    read_with_schema(name, bytes, flags, &schema)
}

pub(super) fn read_with_schema(
    name: &str,
    bytes: impl AsRef<[u8]>,
    flags: &str,
    schema_json: &serde_json::Value,
) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    let (file, schema) = (folder.path().join(name), folder.path().join("schema.json"));
    std::fs::write(&schema, schema_json.to_string()).unwrap();
    std::fs::write(&file, bytes).unwrap();
    let flags =
        format!("fedctl {flags}").replace("SCHEMA", &format!("--schema {}", schema.display()));
    let options = Flags::parse_from(flags.split_whitespace()).options;
    let spool =
        options.read(&file, &"a.b".parse().unwrap()).map_err(|error| format!("{error:#}"))?;
    Ok(payloads(spool))
}

pub(super) fn payloads(spool: Spool) -> Vec<String> {
    let payload = |record| match record {
        Ok(Record::Payload { payload, .. }) => payload.0.get().to_owned(),
        _ => panic!("not a payload"),
    };
    spool.records().map(payload).collect()
}

#[test]
fn tables_as_people_save_them_give_the_same_jobs() {
    let utf16: Vec<u8> = "\u{feff}path\tnote\r\na.pdf\tx y\r\nb.pdf\t2"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for file in [
        &b"path,note\na.pdf,x y\nb.pdf,2\n"[..],
        b"\xef\xbb\xbfpath,note\r\n\r\na.pdf,x y\r\n,\r\nb.pdf,2",
        b"path;note\ra.pdf;x y\rb.pdf;2\r",
        b"sep=;\npath;note\na.pdf;x y\nb.pdf;2\n",
        b"Scans of December,\n,\npath,note\na.pdf,x y\nb.pdf,2\n",
        b"Scans, December\n\npath;note\na.pdf;x y\nb.pdf;2\n",
        b" Path , NOTE\na.pdf, \"x y\"\nb.pdf , 2\n",
        b"path,note,\na.pdf,x y,\nb.pdf,2,\n",
        &utf16,
    ] {
        let expected = [r#"{"path":"a.pdf","note":"x y"}"#, r#"{"path":"b.pdf","note":"2"}"#];
        for name in ["jobs.csv", "jobs"] {
            assert_eq!(
                read(name, file, ""),
                Ok(expected.map(String::from).into()),
                "{}",
                file.escape_ascii()
            );
        }
    }
}

#[test]
fn one_column_with_carriage_returns_is_a_table() {
    assert_eq!(read("jobs", "path\ra.pdf\r", "").unwrap(), [r#"{"path":"a.pdf"}"#]);
}

#[test]
fn a_schema_names_and_types_the_cells() {
    let payloads =
        read("a.csv", "Scans,December\nPATH,Page count,side\n007,12.0, front \nb,,\n", "SCHEMA")
            .unwrap();
    assert_eq!(payloads, [r#"{"path":"007","pageCount":12,"side":"FRONT"}"#, r#"{"path":"b"}"#]);
}

#[test]
fn json_in_any_layout_keeps_every_digit() {
    let expected = [r#"{"n":123456789012345678901234567890.10}"#, r#"{"s":"], \" ["}"#];
    for file in [
        "\u{feff}{\"n\": 123456789012345678901234567890.10}\r\n\r\n{\"s\": \"], \\\" [\"}",
        "[\n {\"n\": 123456789012345678901234567890.10},\n {\"s\":\n \"], \\\" [\"}\n]\n",
        "{\n \"n\": 123456789012345678901234567890.10\n}\n{\n \"s\": \"], \\\" [\"\n}\n",
    ] {
        assert_eq!(read("jobs", file, "").unwrap(), expected, "{file}");
    }
}

#[test]
fn a_fault_names_its_line_and_cause() {
    for (name, file, flags, fault) in [
        (
            "a.csv",
            &b"path,pageCount\r\n\r\na,1\r\nb,many\r\n"[..],
            "SCHEMA",
            "line 4: field pageCount",
        ),
        ("a.csv", b"path,n\n\"a\nb\",1\nc\n", "", "line 4: field n"),
        ("a.csv", b"path,n\na,1,extra\nb,2\n", "", "line 2: cell 3"),
        ("a.csv", b"path,n\na,1,x\nb,2,y\n", "", "line 1 could be the header"),
        ("a.csv", b"path,n\na,\"1\nb,2\n", "", "line 2: a quote"),
        ("a.csv", b"path,n\n\"a,1\n\"b\",2\n", "", "line 2: a quote"),
        ("a.csv", b"path,n\ncaf\xe9,1\n", "", "line 2: field path: the text is not UTF-8"),
        ("a.csv", b"path\na.pdf\nb.pdf\nc,d.pdf\n", "", "line 4: cell 2"),
        ("a.csv", b"path,Path\na,b\n", "", "two columns"),
        ("a.csv", b"a.pdf,1\nb.pdf,2\n", "", "add a header"),
        ("a.csv", b"a,b;c\nd,e;f\n", "", "--delimiter"),
        ("a.csv", b"My scans\n\npath\na.pdf\nb.pdf\n", "", "--header-line"),
        ("a", b"oops, no\n{\"a\": 1}\n", "", "line 1: not valid JSON"),
        ("a.jsonl", b"{\"path\": \"a\"}\n{\"path\": 1}\n", "SCHEMA", "line 2: field path"),
        ("a.jsonl", b"{\"id\": 1}\n{}\n", "--key id", "line 2: field id"),
        ("a.jsonl", b"[{}, {}]\n", "", "--format"),
        ("a.json", b"[{},\n{\"a\" 1}]", "", "line 2: not valid JSON"),
        ("a.json", b"[{},\n{}", "", "cut short"),
    ] {
        let error = read(name, file, flags).unwrap_err();
        assert!(error.contains(fault), "{}: {error}", file.escape_ascii());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]
    #[test]
    fn any_cell_survives_a_csv_writer(rows in vec(("[a-z]", "[ -~é\n\t]{0,12}"), 1..6)) {
        let mut writer = csv::Writer::from_writer(b"path,note\n".to_vec());
        rows.iter().for_each(|(path, note)| writer.write_record([path, note]).unwrap());
        let expected = rows.iter().map(|(path, note)| format!(r#"{{"path":"{path}","note":{}}}"#, json!(note)));
        prop_assert_eq!(read("a.csv", writer.into_inner().unwrap(), ""), Ok(expected.collect()));
    }

    #[test]
    fn noise_gives_json_or_an_error(text in "[\\[\\]{}\",;:a1 \\\\\r\n]{0,30}", name in "a|a\\.csv|a\\.json") {
        for payload in read(&name, &text, "").unwrap_or_default() {
            prop_assert!(serde_json::from_str::<serde_json::Value>(&payload).is_ok());
        }
    }
}
