//! Records of several lines.

use crate::support::Folder;

const READ: &str = r"from lines('a.log', starts: r'^\d')";

#[test]
fn lines_are_joined_with_lf_whatever_the_file_has() {
    for end in ["\n", "\r\n", "\r"] {
        let folder = Folder::with(&[("a.log", &["before", "1 a", " b", "", "2 c", "3 d", " e"].join(end))]);
        folder
            .run(&format!(r"{READ} | map line = replace(line, '\n', '~')"))
            .has_rows("line / before / 1 a~ b~ / 2 c / 3 d~ e");
    }
}

#[test]
fn records_do_not_depend_on_chunks_batches_or_processes() {
    let record = |n: usize| format!("{n}\n{}", " at some line of a trace\n".repeat(n % 7));
    let folder = Folder::with(&[("a.log", &(0..40_000).map(record).collect::<String>())]);
    let check = r"each parts = split(line, '\n') | filter length(parts) == 1 + int(parts[0]) % 7 | map line = parts[0]";
    let expected: String = (0..40_000).map(|n| format!("{n}\n")).collect();
    for (options, flags) in [("", &[][..]), (", batch: 999", &[]), ("", &["--processes", "3"])] {
        folder
            .run_with(&format!(r"from lines('a.log', starts: r'^\d'{options}) | {check} | into lines('out')"), flags)
            .exits(0, &[]);
        assert!(folder.read("out") == expected, "{options} {flags:?}");
    }
}

#[test]
fn the_last_record_of_a_tracked_file_waits_for_the_next() {
    let folder = Folder::with(&[("a.log", "1 a\n2 b\n c\n")]);
    let program = format!(r"checkpoint sqlite('c.db'); {READ} | map line = replace(line, '\n', '~')");
    folder.run(&program).has_rows("line / 1 a");
    folder.write("a.log", "1 a\n2 b\n c\n d\n3 e\n");
    folder.run(&program).has_rows("line / 2 b~ c~ d");
    folder.run_with(&program, &["--drain"]).has_rows("line / 3 e");
}

#[test]
fn a_wrong_pattern_is_an_error_of_the_program() {
    Folder::with(&[("a.log", "")])
        .run("from lines('a.log', starts: '(')")
        .exits(2, &["`starts:` is wrong: unclosed group"]);
}
