use std::{fs, path::PathBuf};

use clap::Parser;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::input::tests::{Flags, payloads};

/// A folder with a schema in which `n` is a required integer.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let schema = json!({"required": ["n"], "properties": {
            "n": {"type": "integer"},
            "note": {"type": "string"},
            "price": {"type": "number"},
            "day": {"type": "string", "format": "date"},
        }});
        folder.write("schema.json", schema.to_string());
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The good payloads and the number of bad ones.
    fn read(&self, name: &str, rejects: Option<&str>, flags: &str) -> Result<(Value, u64), String> {
        let line = format!("fedctl --schema {} {flags}", self.path("schema.json").display());
        let options = Flags::parse_from(line.split_whitespace()).options;
        let (queue, rejects) = ("a.b".parse().unwrap(), rejects.map(|name| self.path(name)));
        let read = options.read_with_rejects(&self.path(name), &queue, rejects.as_deref());
        let (spool, rejected) = read.map_err(|error| format!("{error:#}"))?;
        let count = rejected.count();
        rejected.save().unwrap();
        let parse = |payload: &String| serde_json::from_str::<Value>(payload).unwrap();
        Ok((payloads(spool).iter().map(parse).collect(), count))
    }

    /// Rejects the records of `file` that have `oops`, puts 2 there, and reads them again.
    fn mend(&self, extension: &str, file: impl AsRef<[u8]>, flags: &str) -> (Value, Value) {
        let (input, rejects) = (format!("in.{extension}"), format!("bad.{extension}"));
        self.write(&input, file);
        let (good, _) = self.read(&input, Some(&rejects), flags).unwrap();
        let mended = self.text(&rejects).replace(":\"oops\"", ":2").replace("oops", "2");
        self.write(&rejects, mended);
        (good, self.read(&rejects, None, flags).unwrap().0)
    }
}

#[test]
fn a_table_of_rejects_says_why_and_holds_no_formula() {
    let folder = Folder::new();
    folder.write("in.csv", "n;note\n1;a\nx;=1+1\n-2\n3;b;@c\n");
    let read = folder.read("in.csv", Some("bad.csv"), "");
    assert_eq!(read, Ok((json!([{"n": 1, "note": "a"}]), 3)));
    assert_eq!(
        folder.text("bad.csv"),
        "\u{feff}fedctl_rejected;n;note\n\
         \"line 3: field n: \"\"x\"\" is not a number\";x;'=1+1\n\
         line 4: field note: the row ends before it, after 1 cells;-2\n\
         line 5: cell 3 has no column name: name it, quote a cell that holds the delimiter, \
         or give --delimiter;3;b;'@c\n"
    );
}

#[test]
fn mended_rejects_give_the_original_values_under_the_same_options() {
    for (extension, file, flags, note) in [
        ("csv", "n,note\n1,a\noops,=A1\n", "", "=A1"),
        ("csv", "n,note\n1,a\noops,'=A1\n", "", "'=A1"),
        ("csv", "n,note\n1,a\noops, b \n", "", " b "),
        ("csv", "n, note\n1, a\noops, \" b \"\n", "", " b "),
        ("csv", "A title\nAnother\nn,note\n1,a\noops,b\n", "--header-line 3", "b"),
        ("csv", ",n,note\n0,1,a\n1,oops,b\n", "", "b"),
        ("csv", "n,note\n1,a\noops,\"b\n3,c\"\n", "--quotes standard", "b\n3,c"),
        ("csv", "n,note\n1,a\noops,\"b\\\"\"\n", "--quotes backslash", "b\""),
        ("tsv", "n\tnote\n1\ta\noops\t\"Blue\" door\n", "--quotes none", "\"Blue\" door"),
        ("txt", "n|note\n1|a\noops|é,;\n", "", "é,;"),
        ("jsonl", "{\"n\":1,\"note\":\"a\"}\n{\"n\":oops,\"note\":\"=b\"}\r\n", "", "=b"),
        ("json", "[{\"n\":1,\"note\":\"a\"},\n{\"n\":\"oops\",\n\"note\":\"b\"}]", "", "b"),
    ] {
        let expected = (json!([{"n": 1, "note": "a"}]), json!([{"n": 2, "note": note}]));
        assert_eq!(Folder::new().mend(extension, file, flags), expected, "{file}");
    }
}

#[test]
fn a_rejected_date_keeps_the_order_that_other_rows_proved() {
    let (_, mended) = Folder::new().mend("csv", "n,day\n1,30/11/2026\noops,01/02/2026\n", "");
    assert_eq!(mended, json!([{"n": 2, "day": "2026-02-01"}]));
}

#[test]
fn rejects_that_are_not_mended_are_rejected_again_unchanged() {
    let folder = Folder::new();
    folder.write("in.csv", b"n,note\n1,a\nx,=b\nn,note\n2,caf\xe9\n");
    assert_eq!(folder.read("in.csv", Some("bad.csv"), "").unwrap().1, 3);
    assert_eq!(folder.read("bad.csv", Some("worse.csv"), ""), Ok((json!([]), 3)));
    let cells = |name| {
        let rows = csv::Reader::from_path(folder.path(name)).unwrap().into_byte_records();
        rows.map(|row| row.unwrap().iter().skip(1).map(Vec::from).collect())
            .collect::<Vec<Vec<_>>>()
    };
    assert_eq!(cells("worse.csv"), cells("bad.csv"));
    assert_eq!(cells("worse.csv")[2][1], b"caf\xe9");
}

#[test]
fn an_apostrophe_in_an_ordinary_table_stays() {
    let folder = Folder::new();
    folder.write("in.csv", "n,note\n1,'=A1\n2,fedctl_rejected\n");
    let notes = json!([{"n": 1, "note": "'=A1"}, {"n": 2, "note": "fedctl_rejected"}]);
    assert_eq!(folder.read("in.csv", None, ""), Ok((notes, 0)));
}

#[test]
fn a_fault_of_the_whole_file_refuses_it_and_writes_no_rejects() {
    for (name, file, fault) in [
        ("in.csv", "n,note\nx,a\n2,\"open\n3,c\n", "never closed"),
        ("in.csv", "n,note\n1,\"Blue\" door\n", "--quotes none"),
        ("in.csv", "n,n\n1,2\n", "two columns"),
        ("in.csv", "n,price\n1,1.234\nx,\"12,5\"\n", "--decimal-comma"),
        ("in.json", "[{\"n\": 1}, {\"n\": \"x\"}", "cut short"),
        ("in.json", "[{\"n\": 1}, \"all\": 1, {\"n\": 2}]", "not valid JSON"),
    ] {
        let folder = Folder::new();
        folder.write(name, file);
        let error = folder.read(name, Some("bad"), "").unwrap_err();
        assert!(error.contains(fault), "{file}: {error}");
        assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 2);
    }
}

#[test]
fn part_of_a_record_that_spans_lines_is_no_job() {
    let folder = Folder::new();
    folder.write("in.jsonl", "{\"n\": 1}\n{\"n\": 2, \"all\": [\n  {\"n\": 3}\n]}\n{\"n\": 4}\n");
    assert_eq!(folder.read("in.jsonl", Some("bad"), ""), Ok((json!([{"n": 1}, {"n": 4}]), 3)));
    assert_eq!(folder.text("bad"), "{\"n\": 2, \"all\": [\n  {\"n\": 3}\n]}\n");
}

#[test]
fn rejects_never_replace_what_is_being_read() {
    let folder = Folder::new();
    folder.write("in.jsonl", "{}\n");
    std::os::unix::fs::symlink(folder.path("in.jsonl"), folder.path("link")).unwrap();
    fs::hard_link(folder.path("in.jsonl"), folder.path("twin")).unwrap();
    for (rejects, fault) in [
        ("in.jsonl", "would overwrite"),
        ("./link", "would overwrite"),
        ("twin", "would overwrite"),
        ("schema.json", "would overwrite"),
        (".", "not a regular file"),
        ("bad.csv", "name it .jsonl"),
    ] {
        let error = folder.read("in.jsonl", Some(rejects), "").unwrap_err();
        assert!(error.contains(fault), "{rejects}: {error}");
    }
    assert_eq!(folder.text("in.jsonl"), "{}\n");
}

#[test]
fn a_clean_input_makes_no_rejects_file_and_empties_an_earlier_one() {
    for (extension, file) in [("csv", "n\n1\n"), ("json", "[{\"n\": 1}]"), ("jsonl", "{\"n\": 1}")]
    {
        let (folder, input, rejects) =
            (Folder::new(), format!("in.{extension}"), format!("bad.{extension}"));
        folder.write(&input, file);
        folder.read(&input, Some(&rejects), "").unwrap();
        assert!(!folder.path(&rejects).exists());
        folder.write(&rejects, file);
        folder.read(&input, Some(&rejects), "").unwrap();
        assert_eq!(folder.read(&rejects, None, ""), Ok((json!([]), 0)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]
    #[test]
    fn any_cell_survives_being_rejected(notes in vec("['=+@\",;| \t\né-]{0,5}[1a] ?", 1..5)) {
        let mut writer = csv::Writer::from_writer(b"n,note\n1,a\n".to_vec());
        notes.iter().for_each(|note| writer.write_record(["oops", note]).unwrap());
        let flags = "--quotes standard --delimiter comma";
        let (_, mended) = Folder::new().mend("csv", writer.into_inner().unwrap(), flags);
        let expected: Value = notes.iter().map(|note| json!({"n": 2, "note": note})).collect();
        prop_assert_eq!(mended, expected);
    }
}
