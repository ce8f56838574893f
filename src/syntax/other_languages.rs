//! What to write for the words and signs of SQL, PRQL, data frame libraries and Trident's Java.

use crate::support::diagnostic::{Diagnostic, Span};

pub const SKIP: &str = "to pass over rows, put a step before the `take`: `skip 20 | take 10`";
pub const OVER: &str = "for `over (partition by k order by t)`, write `group_by k | running x = … by t`; \
                        with no order, `group_by k | annotate x = …`";

/// `orderBy`, `ORDER_BY` and `order_by` count as one word.
fn normalized(word: &str) -> String {
    word.to_lowercase().replace('_', "")
}

pub fn starts_sql(word: &str) -> bool {
    matches!(normalized(word).as_str(), "select" | "with" | "insert" | "create" | "update" | "delete" | "copy")
}

/// For a word that starts no statement.
pub fn statement(word: &str) -> Option<&'static str> {
    Some(match normalized(word).as_str() {
        "select" => r#"a pipeline starts with its source: from csv("file.csv") | filter x > 0 | project a, b"#,
        "with" | "create" => "name a stream with `let name = from …;`",
        "insert" | "copy" => r#"end a pipeline with its sink: from … | into csv("file.csv")"#,
        "update" | "delete" => "a pipeline leaves its input as it is: use `each` or `filter`, and write a new file",
        "def" | "func" | "function" | "fun" => "write `fn name(x) = …;`",
        "var" | "val" | "const" | "set" | "declare" => "write `param name = 1;`, and use it as `$name`",
        "csv" | "jsonl" | "parquet" | "arrow" | "lines" | "rows" | "batches" | "range" | "kafka" => {
            "put `from` before the source"
        }
        "topology" | "tridenttopology" | "newstream" | "stream" => {
            r#"a spout is a source, and each call a step: from lines("file.txt") | each word in split(line)"#
        }
        "tridentstate" => "write `state name = memory();`",
        "explain" => "run `trq explain` in place of `trq run`",
        _ => return None,
    })
}

/// For a word after `|` that is no operator.
pub fn operator(word: &str) -> Option<&'static str> {
    Some(match normalized(word).as_str() {
        "where" | "having" | "qualify" => "write `filter CONDITION`",
        "select" | "keep" | "cut" => "write `project a, b` to keep fields, or `map x = …` to compute them",
        "exclude" | "remove" => "write `drop a, b`",
        "except" => "write `drop a, b` for fields, or `anti_join other on key` for rows",
        "order" | "orderby" | "sortby" | "sortvalues" | "arrange" => "write `sort KEY`, or `sort KEY desc`",
        "limit" | "head" | "top" | "first" | "fetch" | "firstn" => "write `take N`, or `take N by KEY desc`",
        "offset" => "write `skip N`, before the `take`",
        "tail" => "write `take N by KEY desc`",
        "group" => "write `group_by KEY | aggregate …`",
        "derive" | "mutate" | "extend" | "withcolumn" | "withcolumns" | "assign" | "eval" | "set" => {
            "write `each name = …`"
        }
        "summarize" | "summarise" | "agg" | "stats" | "reduce" => "write `aggregate name = …`",
        "count" => "write `aggregate count()`",
        "sum" | "avg" => "write `aggregate sum(x), avg(x)`",
        "unique" | "uniq" | "dedup" | "dropduplicates" => "write `distinct`, or `dedupe KEYS` to compare some fields",
        "watermark" | "withwatermark" | "eventtime" => "write `event_time at, lateness: 1m`",
        "explode" | "unnest" | "flatten" => "write `each x in LIST`",
        "union" | "append" | "concat" => "write `merge STREAM`",
        "innerjoin" | "inner" | "left" | "right" | "full" | "outer" | "outerjoin" => {
            "write `join`, `left_join`, `right_join` or `full_join`"
        }
        "semi" | "exists" | "intersect" => "write `semi_join other on key`",
        "anti" | "notexists" | "minus" => "write `anti_join other on key`",
        "cross" => "write `cross_join other`",
        "asof" | "joinasof" | "mergeasof" => "write `asof_join other on key where t >= other_t`",
        "over" | "rolling" | "cumsum" | "streamstats" | "eventstats" | "transform" => OVER,
        "melt" | "gather" | "pivotlonger" => "write `unpivot a, b into name, value`",
        "pivot" | "pivotwider" | "spread" => {
            r#"name each column: group_by key | aggregate a = sum(if kind == "a" then x else null), …"#
        }
        "write" | "save" | "to" | "sink" | "output" | "csv" | "jsonl" | "parquet" => r#"write `into csv("file.csv")`"#,
        "print" | "show" | "debug" | "log" => "write `peek`; a pipeline without `into` prints its rows by itself",
        "repartition" => "write `shuffle` or `partition_by KEY`, and then `parallelism_hint N`",
        "localorshuffle" => "write `shuffle`",
        "chainedagg" | "chainend" => "list the aggregates in one step: `aggregate count(), sum(x)`",
        "newvaluesstream" | "tostream" | "identitypartition" | "name" => "leave this step out: it is not needed",
        "tumblingwindow" | "slidingwindow" => "write `window tumbling(SIZE)` or `window sliding(SIZE, EVERY)`",
        _ => return None,
    })
}

/// For a word that follows a value.
pub fn in_expression(word: &str) -> Option<&'static str> {
    Some(match normalized(word).as_str() {
        "as" => "the name comes first: `name = value`",
        "like" | "ilike" | "rlike" | "regexp" | "similar" | "contains" | "matches" | "startswith" | "endswith" => {
            r#"text is tested by functions: contains(s, "x"), and `starts_with`, `ends_with` and `matches`"#
        }
        "between" => "write `x >= low and x <= high`",
        "ascending" => "write `asc`",
        "descending" => "write `desc`",
        "nulls" => "nulls come last; to put them first, sort by `x is null desc, x`",
        "offset" => SKIP,
        "over" => OVER,
        "elif" | "elsif" | "elseif" => "write `else if`",
        "end" => "an `if` ends with the value after its `else`",
        "mod" => "write `%`",
        "div" => "write `//`",
        "isnull" | "notnull" | "none" | "nil" => "write `x is null`, or `x is not null`",
        _ => return None,
    })
}

/// For text that is no token.
pub fn sign(text: &str) -> Option<&'static str> {
    Some(match text {
        "&&" | "&" => "write `and`",
        "||" => "write `or`, or `+` to join strings",
        "!" => "write `not`",
        "<>" | "!==" | "≠" => "write `!=`",
        "===" => "write `==`",
        ":=" => "write `=`",
        "≤" | "≥" => "write `<=` or `>=`",
        "−" | "–" | "—" => "write a plain `-`",
        "**" | "^" => "write `pow(x, y)`",
        "?" => "write `if C then A else B`, or `A ?? B` for a default",
        "|>" | "%>%" => "operators are joined with `|`",
        "=>" | "->" => {
            "there are no lambdas: an expression names the row's fields directly, and `[E for x in list]` maps a list"
        }
        "::" => "convert with `int(x)`, `float(x)`, `string(x)`, `date(x)` and the like",
        ".." => "write `take N` for the first rows, or `x >= low and x <= high` to test a value",
        "~" | "~=" | "=~" => r#"write `matches(s, r"pattern")`"#,
        "@" => r#"a date is written date("2024-01-31"), and a param `$name`"#,
        "\\" => "a line break needs no `\\` before it",
        _ if text.starts_with(['“', '”', '„', '‘', '’']) => "use straight quotes: \" or '",
        _ => return None,
    })
}

pub fn foreign_comment(mark: Span) -> Diagnostic {
    Diagnostic::at(mark, "this does not start a comment").help("a comment starts with `#`, and ends with its line")
}
