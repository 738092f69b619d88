use chrono::NaiveDate;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::input::tests::read_with_schema;

/// The payloads of a table as one JSON array, or the error. `SCHEMA` in `flags` stands
/// for a schema with a field of each type.
fn read(table: &str, flags: &str) -> Result<Value, String> {
    let schema = json!({"properties": {
        "id": {"type": "string"},
        "day": {"type": ["string", "null"], "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "count": {"type": "integer"},
        "price": {"type": "number"},
        "weight": {"type": "number"},
        "paid": {"type": "boolean"},
    }});
    let payloads = read_with_schema("jobs.csv", table, flags, &schema)?;
    Ok(payloads.iter().map(|payload| serde_json::from_str::<Value>(payload).unwrap()).collect())
}

/// The values of a table whose only column is the field `name`.
fn column(name: &str, cells: &[&str], flags: &str) -> Result<Value, String> {
    let table = format!("{name}\n{}\n", cells.join("\n"));
    let payloads = read(&table, &format!("SCHEMA --delimiter tab {flags}"))?;
    Ok(payloads.as_array().unwrap().iter().map(|payload| payload[name].clone()).collect())
}

#[track_caller]
fn assert_refused(result: Result<Value, String>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(words.iter().all(|word| error.contains(word)), "{words:?} are not all in: {error}");
}

fn texts(payloads: Result<Value, String>) -> Vec<String> {
    let text = |payload: &Value| payload["text"].as_str().unwrap().to_owned();
    payloads.unwrap().as_array().unwrap().iter().map(text).collect()
}

#[test]
fn quotes_that_may_be_text_are_refused_and_the_advice_keeps_every_row() {
    for delimiter in [",", "\t", ";"] {
        for cells in [
            &["\"Cut off titl", "Third", "\"Another cut titl", "Last"][..],
            &["\"Open the door", "Plain", "A screen of 36\"", "Last"],
            &["\"Open the door", "A screen of 36\""],
            &["\"Blue\" door"],
            &["\"Never closed", "Last"],
        ] {
            let rows: String =
                (1..).zip(cells).map(|(n, text)| format!("{n}{delimiter}{text}\n")).collect();
            let table = format!("id{delimiter}text\n{rows}");
            assert_refused(read(&table, ""), &["line 2: ", "--quotes none"]);
            assert_eq!(texts(read(&table, "--quotes none")), cells);
        }
    }
    let mixed = "id\ttext\n1\t\"Blue\"\n2\t36\" wide\n";
    assert_refused(read(mixed, ""), &["line 2: ", "line 3", "--quotes none"]);
}

#[test]
fn quoted_cells_keep_their_text() {
    for (cell, flags, text) in [
        ("\"Dear Pat\nthanks, Sam\"", "", "Dear Pat\nthanks, Sam"),
        ("\"two\r\n\r\nparagraphs\"", "", "two\n\nparagraphs"),
        ("\"a\n2,b\"", "--quotes standard", "a\n2,b"),
        ("\"say \"\"hi\"\"\"", "", "say \"hi\""),
        (r#""C:\scans\""#, "", r"C:\scans\"),
        (r#""say \"hi\" \\ \n""#, "--quotes backslash", r#"say "hi" \ \n"#),
        ("36\" wide", "", "36\" wide"),
    ] {
        assert_eq!(texts(read(&format!("id,text\n1,{cell}\n"), flags)), [text]);
    }
    assert_eq!(texts(read("id, text\n1, \" a, \"\"b\"\"\" \n", "")), [" a, \"b\""]);
    assert_refused(read("id,text\n1,\"say \\\"hi\\\"\"\n", ""), &["line 2", "--quotes backslash"]);
}

#[test]
fn a_header_written_as_a_comment_is_refused_and_the_advice_keeps_every_row() {
    for first in ["/a.pdf", "alice", "7"] {
        let table = format!("# path,language\n{first},eng\n{first}1,deu\n");
        assert_refused(read(&table, ""), &["--header-line 1 if"]);
        let rest = json!({"path": format!("{first}1"), "language": "deu"});
        let expected = json!([{"path": first, "language": "eng"}, rest]);
        assert_eq!(read(&table, "--header-line 1"), Ok(expected));
    }
    assert_refused(read("# name,city\nalice,paris\nbob,rome\n", ""), &["--header-line 1 if"]);
}

#[test]
fn a_row_of_data_is_not_taken_for_the_header() {
    for (table, flags, words) in [
        ("/a.pdf,eng\n/b.pdf,deu\n", "", "add a header"),
        ("a.pdf\nb.pdf\n", "", "add a header"),
        ("/a.pdf,eng\n", "", "add a header"),
        ("pat@example.org,Pat\nsam@example.org,Sam\n", "", "add a header"),
        ("Pat,2026-11-30\nSam,2026-12-01\n", "", "add a header"),
        ("Pat;12,5\nSam;7,25\nKim;3\n", "", "add a header"),
        ("CIK0000320193\nCIK0000789019\n", "", "add a header"),
        ("pat,eng\nsam,deu\nkim,eng\n", "", "add a header"),
        ("pat,text\nsam,text\n", "", "add a header"),
        ("email,2026-11-30\nphone,2026-12-01\n", "", "add a header"),
        ("Pat,10%\nSam,5%\n", "", "add a header"),
        ("pat,paris\nsam,rome\n", "SCHEMA", "none of the schema's fields"),
        ("name,\npat,paris\nsam,rome\n", "", "--header-line 1 if"),
        ("name\npat,paris\nsam,rome\n", "", "--header-line 1 if"),
        ("name,,\n\npat,paris,x\n\nsam,rome,y\n", "", "--header-line 1 if"),
        ("name,city,\npat,paris,\n\nsam,rome,x\nkim,oslo,y\n", "", "--header-line 1 if"),
        ("Full name of customer\nSmith, Pat\nJones, Sam\n", "", "--header-line 1 if"),
        ("# name,number of pages\npat,unknown\nsam,3\n", "", "--header-line 1 if"),
        ("```csv\nname\npat\n```\n", "", "line 1: remove"),
        ("a,1\nid,count\nz,2\n", "SCHEMA", "move the header to the top"),
        ("word,kind\nred,colour\nprice,noun\nrun,verb\n", "SCHEMA", "line 3 has a field's name"),
    ] {
        assert_refused(read(table, flags), &[words]);
    }
}

#[test]
fn a_header_is_found_below_titles_and_with_unusual_names() {
    for (table, name) in [
        ("# Exported: today, 9:00\nname,city\npat,paris\n", "name"),
        ("# scans, december\npath,note\n/a.pdf,x\n", "path"),
        ("Report\npath,note\n/a.pdf,x\n", "path"),
        ("\"Best\" of the year\nname,city\npat,paris\n", "name"),
        ("Report\n\nname,city\npat,paris\n", "name"),
        ("file.name,user.id\na.pdf,7\n", "file.name"),
        ("country,2026-11-30\nperu,7\n", "2026-11-30"),
        ("name,length\nname,4\n", "length"),
        ("#chrom,start\nchr1,7\n", "#chrom"),
    ] {
        let payloads = read(table, "").unwrap_or_else(|error| panic!("{table}: {error}"));
        assert!(
            payloads[0].get(name).is_some() && payloads.get(1).is_none(),
            "{table}: {payloads}"
        );
    }
}

#[test]
fn exports_of_databases_and_data_frames_give_the_same_jobs() {
    let expected = json!([
        {"id": "a", "day": "2026-11-30", "at": "2026-11-30T14:30:00Z", "count": 100_000, "paid": true},
        {"id": "NA", "day": "2026-01-02", "at": "2026-01-02T00:05:00Z", "paid": false},
    ]);
    let postgres = "id,day,at,count,paid\na,2026-11-30,2026-11-30 14:30:00+00,100000,t\n\
                    NA,2026-01-02,2026-01-02 00:05:00+00,,f\n";
    let mysql = "id\tday\tat\tcount\tpaid\na\t2026-11-30\t2026-11-30 14:30:00\t100000\t1\n\
                 NA\t2026-01-02\t2026-01-02 00:05:00\t\\N\t0\n";
    let pandas = ",id,day,at,count,paid\n0,a,2026-11-30 00:00:00,2026-11-30 14:30:00+00:00,100000.0,True\n\
                  1,NA,2026-01-02 00:00:00,2026-01-02 00:05:00+00:00,,False\n";
    let r = "\"\",\"id\",\"day\",\"at\",\"count\",\"paid\"\n\"1\",\"a\",2026-11-30,2026-11-30 14:30:00,1e+05,TRUE\n\
             \"2\",\"NA\",2026-01-02,2026-01-02 00:05:00,NA,FALSE\n";
    let excel = "ID,Day,At,Count,Paid\r\na,11/30/2026,11/30/2026 2:30 PM,100000,TRUE\r\n\
                 NA,1/2/2026,1/2/2026 12:05 AM,#N/A,FALSE\r\n";
    for table in [postgres, mysql, pandas, r, excel] {
        assert_eq!(read(table, "SCHEMA --utc-offset +00:00"), Ok(expected.clone()), "{table}");
    }
}

#[test]
fn an_unnamed_first_column_is_left_out_only_if_it_counts_the_rows() {
    assert_eq!(read(",name\n0,pat\n1,sam\n", ""), Ok(json!([{"name": "pat"}, {"name": "sam"}])));
    assert_refused(read(",name\n0,pat\n17,sam\n", ""), &["line 3: cell 1 has no column name"]);
    assert_refused(read(",name\nx,pat\ny,sam\n", ""), &["line 2: cell 1 has no column name"]);
}

#[test]
fn a_date_with_one_reading_is_converted() {
    let forms = [
        "30.11.2026",
        "2026/11/30",
        "30 Nov 2026",
        "30/11/2026",
        "11-30-2026",
        "30-NOV-2026",
        "November 30, 2026",
        "30NOV2026",
        "20261130",
        " 2026-11-30 ",
        "2026-11-30T00:00:00",
    ];
    assert_eq!(column("day", &forms, ""), Ok(json!(vec!["2026-11-30"; forms.len()])));
    assert_eq!(column("day", &["5/5/2026", "NULL"], ""), Ok(json!(["2026-05-05", null])));
}

#[test]
fn the_last_row_of_a_long_column_can_settle_the_order_of_day_and_month() {
    for (last, first) in [("30/11/2026", "2026-02-01"), ("11/30/2026", "2026-01-02")] {
        let cells = [vec!["01/02/2026"; 200], vec![last]].concat();
        assert_eq!(column("day", &cells, "").unwrap()[0], first);
    }
}

#[test]
fn an_unclear_date_names_the_option_or_the_form() {
    let unclear = ["01/02/2026", "30.11.2026"];
    assert_refused(
        column("day", &unclear, ""),
        &["line 2", "2026-02-01 or 2026-01-02", "--date-order"],
    );
    assert_eq!(column("day", &unclear, "--date-order day-first").unwrap()[0], "2026-02-01");
    assert_refused(
        column("day", &unclear, "--date-order month-first"),
        &["line 3", "--date-order"],
    );
    assert_refused(column("day", &["14/03/2026", "03/14/2026"], ""), &["on line 2", "on line 3"]);
    for cell in ["30/11/26", "46356", "31.02.2026", "2026-13-01", "2026-11-30 14:30", "soon"] {
        assert_refused(column("day", &[cell], ""), &["line 2: field day", "YYYY-MM-DD"]);
    }
    assert_refused(read("{\"day\": \"30.11.2026\"}", "SCHEMA --format jsonl"), &["YYYY-MM-DD"]);
}

#[test]
fn a_time_keeps_its_offset_and_is_given_none_unasked() {
    for (cell, time) in [
        ("2026-11-30T14:30:00.50+00:00", "2026-11-30T14:30:00.50+00:00"),
        ("2026-11-30 14:30:00.123456+0530", "2026-11-30T14:30:00.123456+05:30"),
        ("2026-11-30 14:30:00 UTC", "2026-11-30T14:30:00Z"),
        ("30.11.2026 14:30", "2026-11-30T14:30:00-05:00"),
        ("11/30/2026 12:30 PM", "2026-11-30T12:30:00-05:00"),
    ] {
        assert_eq!(column("at", &[cell], "--utc-offset -05:00"), Ok(json!([time])));
    }
    assert_refused(column("at", &["2026-11-30 14:30:00"], ""), &["--utc-offset"]);
    assert_refused(column("at", &["2026-11-30 14:30 CET"], "--utc-offset Z"), &["write it like"]);
}

#[test]
fn a_point_that_may_group_thousands_is_refused() {
    for (name, cells) in [("price", ["1.234", "12,5"]), ("count", ["1.000", "500"])] {
        assert_refused(column(name, &cells, ""), &["line 2", "--decimal-comma"]);
    }
    assert_refused(read("count;price\n2.000;12,5\n", "SCHEMA"), &["line 2: field count"]);
    assert_eq!(column("price", &["1.234", "12,5"], "--decimal-comma"), Ok(json!([1234, 12.5])));
    assert_eq!(column("price", &["1,234", "1.234"], "--decimal-point"), Ok(json!([1234, 1.234])));
    assert_eq!(column("price", &["1.234", "500"], ""), Ok(json!([1.234, 500])));
    assert!(read("weight;price\n1.234;12,5\n0.5;3\n", "SCHEMA").is_ok());
}

#[test]
fn an_integer_with_an_exponent_is_converted_only_if_it_is_exact() {
    assert_eq!(column("count", &["1.200E+3", "-5e0", "0e0"], ""), Ok(json!([1200, -5, 0])));
    for cell in ["1.23457E+11", "1.23457E+10", "1.23457e+06", "1.23E+08", "1E+10", "1,2E+10"] {
        assert_refused(column("count", &[cell], ""), &["may have lost digits", "as text"]);
    }
    for cell in ["1.25e1", "1e-400", "1e400"] {
        assert_refused(column("count", &[cell], ""), &["not a whole number"]);
    }
}

#[test]
fn a_very_wide_table_is_read_up_to_the_limit() {
    let names: Vec<_> = (0..100_000).map(|n| format!("\"c{n}\"")).collect();
    let table = format!("{}\n{}\n", names.join(";"), vec!["x"; names.len()].join(";"));
    assert_eq!(read(&table, "").unwrap()[0].as_object().unwrap().len(), names.len());
    let too_wide = format!("a{}\n", ",".repeat(1_000_000));
    assert_refused(read(&too_wide, "--delimiter comma"), &["line 1", "1,000,000 cells"]);
}

#[test]
fn a_point_with_two_readings_is_refused_unless_commas_separate_the_cells() {
    for (table, name, thousands) in [
        ("id;price\nA;1.250\nB;25\nC;980\n", "price", 1250),
        ("id;price\nA;1.234\n", "price", 1234),
        ("id;count\n1;1.000\n2;25.000\n", "count", 1000),
        ("id\tcount\n1\t1.000\n2\t25.000\n", "count", 1000),
        ("price\n1.250\n25\n", "price", 1250),
    ] {
        assert_refused(read(table, "SCHEMA"), &["line 2", "--decimal-comma", "--decimal-point"]);
        assert_eq!(read(table, "SCHEMA --decimal-comma").unwrap()[0][name], thousands);
    }
    for table in ["id,price\nA,1.250\nB,25\n", "id;price\nA;1.250\nB;0.500\n"] {
        assert_eq!(read(table, "SCHEMA").unwrap()[0]["price"], 1.25);
    }
    assert_eq!(read("id;count\nA;12.0\nB;3\n", "SCHEMA").unwrap()[0]["count"], 12);
}

#[test]
fn a_ragged_line_does_not_hide_rows_between_stray_quotes() {
    for table in [
        "id,text\n1,\"Cut\n2,Two, too\n3,Screen 36\"\n4,Last\n",
        "id,text\n1,\"Cut\n2\n3,Screen 36\"\n4,Last\n",
        "id,text\n1,\"Cut, short\n2,Screen 36\"\n3,Last\n",
        "id,text\na,\"Cut\nb,Two, too\nc,Screen 36\"\nd,Last\n",
        "id,text,n\n1,\"Cut\n2,Two,x\n3,Screen 36\",x\n4,Last,x\n",
        "text,id\n\"Cut,1\nTwo, too,2\nScreen 36\",3\nLast,4\n",
    ] {
        for delimiter in [",", "\t", ";"] {
            let table = table.replace(',', delimiter);
            assert_refused(read(&table, ""), &["line 2: ", "--quotes none"]);
        }
    }
}

#[test]
fn addresses_and_prose_may_span_lines() {
    for text in [
        "Pat Smith\n12, Main Road\nLeeds, UK",
        "Pat Smith\nMain Road\nSpringfield,IL",
        "Dear Pat,\n\nYes, it is about 1,000 pages.\nThanks,\nSam",
        "Hello, Pat\nit costs 1,000",
    ] {
        for table in [format!("id,text\n1,\"{text}\"\n"), format!("text\tid\n\"{text}\"\t1\n")] {
            assert_eq!(texts(read(&table, "")), [text]);
        }
    }
}

#[test]
fn a_first_row_with_a_missing_value_is_not_the_header() {
    for marker in [r"\N", "NULL", "NA", "#N/A", "NaN"] {
        for below in ["Bob,3\nCy,4", "Bob,red\nCy,blue"] {
            assert_refused(read(&format!("Ann,{marker}\n{below}\n"), ""), &["add a header"]);
        }
    }
}

#[test]
fn an_ordinary_header_is_not_taken_for_data_or_a_title_for_the_header() {
    for (table, name) in [
        ("name,1st,2nd,10%\nAnn,1,2,5%\nBob,3,4,6%\n", "10%"),
        ("fund,25%,50%\nAnn,1,2\nBob,3,4\n", "50%"),
        ("room,09:00,10:00\nAnn,1,2\nBob,3,4\n", "09:00"),
        ("id,true,guess\n1,True,False\n2,False,False\n", "true"),
        ("quarter,NA,EU\nfirst,1,2\nlast,3,4\n", "na"),
        ("sample,Na\nfirst,1\nlast,3\n", "na"),
    ] {
        let payloads = read(table, "").unwrap_or_else(|error| panic!("{table}: {error}"));
        assert_eq!(payloads.as_array().unwrap().len(), 2, "{table}");
        assert!(payloads[0].get(name).is_some(), "{table}: {payloads}");
    }
}

#[test]
fn a_header_that_only_its_words_reveal_is_refused_with_the_line_to_give() {
    for (table, name, line) in [
        ("text,label\nhello,a\ntext,b\n", "label", 1),
        ("word,meaning\nword,unit\nrun,go\n", "meaning", 1),
        ("name,1st,2nd,10%\nAnn,a,b,5%\nBob,c,d,6%\n", "10%", 1),
        ("Report,\nname,city\npat,paris\nsam,rome\n", "city", 2),
        ("Report\nSpecies,Habitat\nfox,wood\nowl,barn\n", "habitat", 2),
        ("Bird list,\nSpecies,Habitat\ntit,wood\nowl,barn\n", "habitat", 2),
    ] {
        let option = format!("--header-line {line}");
        assert_refused(read(table, ""), &[&option]);
        let payloads = read(table, &option).unwrap();
        assert!(payloads[1].get(name).is_some() && payloads.get(2).is_none(), "{payloads}");
    }
}

#[test]
fn a_padded_header_has_cells_trimmed_unless_their_padding_is_outside_the_quotes() {
    for header in ["id ,text", "\"id \",text"] {
        let table = format!("{header}\n1,\"  a \"\n2,  b\n3, \" c \"\n");
        assert_eq!(texts(read(&table, "")), ["a", "b", " c "]);
    }
    assert_eq!(texts(read("id,text\n1,\"  a \"\n2,  b\n", "")), ["  a ", "  b"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]
    #[test]
    fn rows_that_were_never_quoted_all_arrive_or_are_refused(
        cells in vec("\"?[a-c ]{1,3}\"?", 1..7),
        delimiter in "[,\t]",
    ) {
        let rows: String = (1..).zip(&cells).map(|(n, text)| format!("{n}{delimiter}{text}\n")).collect();
        let table = format!("id{delimiter}text\n{rows}");
        if let Ok(payloads) = read(&table, "") {
            prop_assert_eq!(payloads.as_array().unwrap().len(), cells.len());
        }
        prop_assert_eq!(texts(read(&table, "--quotes none")), cells);
    }

    #[test]
    fn a_column_of_dates_is_read_rightly_or_refused(
        days in vec(0..20_000, 1..4),
        form in prop::sample::select(vec!["%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%e %B %Y", "%Y%m%d"]),
    ) {
        let dates = days.iter().map(|day| NaiveDate::from_epoch_days(*day).unwrap());
        let cells: Vec<_> = dates.clone().map(|date| date.format(form).to_string()).collect();
        match column("day", &cells.iter().map(String::as_str).collect::<Vec<_>>(), "") {
            Ok(values) => prop_assert_eq!(values, dates.map(|date| date.to_string()).collect::<Value>()),
            Err(error) => prop_assert!(error.contains("--date-order"), "{}", error),
        }
    }
}
