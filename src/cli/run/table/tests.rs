use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn parse(name: &str, bytes: impl AsRef<[u8]>, wanted: &[&str]) -> Result<Table, String> {
    let wanted: Vec<_> = wanted.iter().map(|name| name.to_string()).collect();
    Table::parse(bytes.as_ref(), Path::new(name), None, &wanted)
}

fn cells(table: &Table, name: &str) -> Vec<String> {
    (0..table.row_count()).map(|row| table.text(row, table.column(name).unwrap()).into()).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let utf16: Vec<u8> =
        "\u{feff}sku\tnäme\r\n007\t\"1,5\"\r\n8\té\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (saved_by, bytes, lines) in [
        ("an online spreadsheet", "sku,näme\r\n007,\"1,5\"\r\n8,é".as_bytes(), [2, 3]),
        ("a German Excel", "\u{feff}SKU;NÄME;;\r\n007;1,5;;\r\n;;;\r\n8;é;;\r\n".as_bytes(), [2, 4]),
        ("Excel, as Unicode text", &utf16, [2, 3]),
        ("an old Excel for the Mac", "sku,näme\r007,\"1,5\"\r\r8,é\r".as_bytes(), [2, 4]),
        ("Numbers, with the table's name", "Table 1\n sku\u{a0};na\u{308}me\n007;1,5\n8;é\n".as_bytes(), [3, 4]),
        ("a script, for Excel", "sep=;\n\n\"sku\";\"näme\"\n\"007\";\"1,5\"\n8;é;\n".as_bytes(), [4, 5]),
        ("one with a separator of its own", "sep=|\nsku|näme\n007|\"1,5\"\n8|é".as_bytes(), [3, 4]),
        ("a person", "Stock, by sku, 2027\nsku\n\nx,sku,näme,note\n,007,\"1,5\",\"a\nb\"\n,8,é\n".as_bytes(), [5, 7]),
    ] {
        let table = parse("rows.csv", bytes, &["sku", "näme"]).unwrap_or_else(|why| panic!("{saved_by}: {why}"));
        assert_eq!([cells(&table, "sku"), cells(&table, "näme")], [["007", "8"], ["1,5", "é"]], "{saved_by}");
        assert_eq!([table.line(0), table.line(1)], lines, "{saved_by}");
    }
}

#[test]
fn a_header_may_be_wrapped_or_have_other_spaces() {
    for header in ["Product\u{a0}URL", "\"Product\nURL\"", "Product  URL"] {
        let table = parse("rows.csv", format!("sku,{header}\n1,a\n"), &["Product URL"]).unwrap();
        assert_eq!(cells(&table, "Product URL"), ["a"], "{header}");
    }
}

#[test]
fn cells_keep_their_text() {
    for (name, text, expected) in [
        ("one.csv", "a\nx?ids=1,2\n 3 \n", ["x?ids=1,2", " 3 "]),
        ("one.csv", "a\n\"x,y\"\nx;y\n", ["x,y", "x;y"]),
        ("sheets.tsv", "a\tb\n\"Best\" offer\t1\n\"x\t2\n", ["\"Best\" offer", "\"x"]),
        ("inches.csv", "a,b\n5\" disk,1\n\"\"\"q\"\"\",2\n", ["5\" disk", "\"q\""]),
        ("rows.JSONL", "{\"A\": 1.10}\r\n\r\n{\"b\": 1, \"A\": \"\\u00e9\"}\n", ["1.10", "é"]),
    ] {
        assert_eq!(cells(&parse(name, text, &["a"]).unwrap(), "a"), expected, "{text}");
    }
}

#[test]
fn a_bad_table_is_told_its_line_and_the_mend() {
    let too_long = format!("sku,url\n{}", "1\n".repeat(MAX_ROWS + 1));
    for (name, bytes, said) in [
        ("a.csv", &b"Stock\n\nsku;urls\n1;a"[..], "line 3 has no column `url`; did you mean `urls`?"),
        ("a.csv", b"Stock\nid,link\n1,a", "line 2 has no column `sku`; use one of id, link"),
        ("a.csv", b"sku,url,URL\n1,a,b", "the column `url` twice"),
        ("a.csv", b"sku,url\r\n\r\n1,a\r\n2,b,c\r\n", "line 4 has 3 cells"),
        ("a.csv", b"sku,url\n1,\"a\n2,b\n", "line 2 has a cell that starts with a quote"),
        ("a.csv", b"sku,url\n1,\"a\n2,\"b\"\n", "line 2 has a cell that starts with a quote"),
        ("a.csv", b"sku,url\n1,a\ncaf\xe9,b\n", "line 3 is not valid UTF-8"),
        ("a.csv", b"s\0k\0u\0", "--encoding utf-16le"),
        ("a.csv", b"PK\x03\x04\x14\0", "workbook"),
        ("a.csv", b"sku,url\n,\n", "no rows"),
        ("a.csv", b" \n", "empty"),
        ("a.csv", too_long.as_bytes(), "more than 1,048,576 rows"),
        ("a.jsonl", b"{\"sku\": 1, \"url\": 2}\n[1]", "line 2 must be an object"),
        ("a.jsonl", b"{\"sku\": 1}", "no column `url`"),
    ] {
        let why = parse(name, bytes, &["sku", "url"]).err().unwrap();
        assert!(why.contains(said), "{why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn what_a_csv_writer_wrote_is_read_back(
        rows in proptest::collection::vec(["x[,;\t\"\r\n é]{0,6}", "[,;\t\"\r\n é]{0,6}"], 1..6),
        separator in proptest::sample::select(&b",;\t"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["a", "b"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let table = parse("a.csv", writer.into_inner().unwrap(), &["a"]).unwrap();
        let read: Vec<_> = cells(&table, "a").into_iter().zip(cells(&table, "b")).map(<[String; 2]>::from).collect();
        prop_assert_eq!(read, rows);
    }
}
