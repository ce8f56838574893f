//! `trq describe`.

use serde_json::Value;

use crate::support::{Folder, Outcome, trq};

const SALES: &str = "city,units\nOslo,2\nLyon,\nOslo,6\n";
const DESCRIBED: &str = r#"field,type,rows,nulls,distinct,least,greatest,commonest
city,string,3,0,2,Lyon,Oslo,"Oslo (2), Lyon (1)"
units,int,3,1,2,2,6,"2 (1), 6 (1)"
"#;

#[test]
fn every_format_is_described_alike() {
    let folder = Folder::with(&[("it's \"a\".csv", SALES), ("a.csv", SALES), ("a.dat", SALES), ("a.log.1", "x\nx\n")]);
    for sink in ["jsonl('a.JSON.gz')", "parquet('parts/')", "arrow('a.feather')"] {
        folder.run(&format!("from csv('a.csv') | into {sink}")).text();
    }
    for path in ["it's \"a\".csv", "a.JSON.gz", "parts", "*.feather", "csv('a.dat')"] {
        assert_eq!(folder.trq(&["describe", path]).text(), DESCRIBED, "{path}");
    }
    assert_eq!(Outcome::of(&mut trq(folder.path(), &["describe", "csv('-')"]), SALES.as_bytes()).text(), DESCRIBED);
    assert!(folder.trq(&["describe", "a.log.1"]).text().ends_with("line,string,2,0,1,x,x,x (2)\n"));
    folder.trq(&["describe", "a.dat"]).exits(2, &["trq describe 'csv(\"a.dat\")'"]);
    folder.trq(&["describe", "none.csv"]).exits(1, &["none.csv"]);
}

#[test]
fn records_are_taken_apart_and_unreadable_fields_left_out() {
    let folder = Folder::with(&[
        ("a.jsonl", "{\"u\": {\"id\": 1}, \"l\": [2], \"z\": null}\n{}\n"),
        ("a.csv", "d,n\n01/02/2024,1\n"),
    ]);
    let described = folder.trq(&["describe", "a.jsonl"]);
    assert!(
        described.text().contains("\nu.id,int,2,1,1,1,1,1 (1)\nl,[int],2,1,1,[2],[2],[2] (1)\nz,\"null\",2,2,0,,,\n"),
        "{}",
        described.text()
    );
    let described = folder.trq(&["describe", "a.csv"]);
    described.exits(0, &["the field `d` is left out"]);
    assert!(described.text().ends_with("commonest\nn,int,1,0,1,1,1,1 (1)\n"));
}

#[test]
fn a_common_value_is_found_among_very_many() {
    let folder = Folder::new();
    folder.run("from range(300000) | map id = n, mostly = if n > 200000 and n % 10 == 0 then -1 else n | into csv('a.csv')").text();
    folder.append("a.csv", "0.5,1\n");
    let described = folder.trq(&["describe", "a.csv", "--format", "jsonl"]);
    let rows: Vec<Value> = described.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&rows[0]["type"], &rows[0]["commonest"]), (&"float".into(), &Value::Null));
    assert!((290_000..310_000).contains(&rows[0]["distinct"].as_i64().unwrap()));
    assert_eq!(rows[1]["commonest"], "-1 (9999+)");
}
