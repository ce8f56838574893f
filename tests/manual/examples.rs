//! The examples that keep a state go on from it, and answer their queries.

use super::pages::ROOT;
use super::workplace;

#[test]
fn the_running_count_goes_on_and_answers_its_queries() {
    let (folder, program) = (workplace(), &format!("{ROOT}/examples/running_count.trq"));
    folder.trq(&["run", program]).text();
    folder.trq(&["run", program]).exits(0, &["nothing new"]);
    folder.append("examples/data/river.txt", "The otter.\n");
    folder.trq(&["run", program]).has_rows("word,count / the,11 / otter,1");
    folder.trq(&["query", program, "top", "1"]).has_rows("word,count / the,11");
    folder.trq(&["query", program, "total", "The otter swam"]).has_rows("n / 12");
}

#[test]
fn the_rotating_logs_are_counted_once() {
    let (folder, program) = (workplace(), &format!("{ROOT}/examples/rotating_logs.trq"));
    let (log, old_log) = ("examples/data/access.log", "examples/data/access.log.1");
    let request =
        |day, status| format!("192.0.2.99 - - [0{day}/Mar/2024:12:00:00 +0000] \"GET /cart HTTP/1.1\" {status} 9\n");
    folder.trq(&["run", program]).text();
    folder.append(log, &request(4, 200));
    folder.rename(log, old_log);
    folder.compress(old_log);
    folder.write(log, request(5, 503));
    folder.trq(&["run", program]).text();
    let rows = "day,page,requests,visitors / 2024-03-04,/cart,3,2 / 2024-03-05,/cart,1,1";
    folder.trq(&["query", program, "page", "/cart"]).has_rows(rows);
    let failures = folder.read("examples/state/failures.csv");
    let statuses: Vec<&str> = failures.lines().filter_map(|row| row.rsplit(',').next()).collect();
    assert_eq!(statuses, ["status", "500", "404", "503"]);
}

#[test]
fn the_change_records_delete_and_restore_accounts() {
    let (folder, program) = (workplace(), &format!("{ROOT}/examples/change_records.trq"));
    folder.trq(&["run", program]).text();
    folder.trq(&["query", program, "all"]).has_rows("id,name,plan / 1,Ana,team / 3,Cy,team");
    let changes = r#"{"seq": 6, "op": "delete", "id": 1}
{"seq": 7, "op": "insert", "id": 2, "name": "Ben", "plan": "team"}
"#;
    folder.append("examples/data/changes.jsonl", changes);
    folder.trq(&["run", program]).text();
    folder.trq(&["query", program, "all"]).has_rows("id,name,plan / 2,Ben,team / 3,Cy,team");
}

#[test]
fn the_end_of_the_file_is_no_silence() {
    let printed = workplace().trq(&["run", &format!("{ROOT}/examples/silent_device.trq")]);
    printed.has_rows("device,last_heard,celsius / roof,2025-03-01T09:05:00Z,4.5");
}
