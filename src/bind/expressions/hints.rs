//! Advice for those who write the names that other languages use.

/// What to write for a function of another language.
pub fn for_function(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().replace('_', "").as_str() {
        "coalesce" | "ifnull" | "nvl" | "fillna" | "fillnull" => "write `a ?? b`",
        "nullif" => "write `if a == b then null else a`",
        "concat" | "format" => "join strings with `+`",
        "len" | "size" | "strlen" | "charlength" | "cardinality" => "did you mean `length`?",
        "substr" | "left" | "right" | "slice" => "write `substring(s, start, length)`, which counts from 0",
        "lcase" | "tolower" | "tolowercase" | "lowercase" => "did you mean `lower`?",
        "ucase" | "toupper" | "touppercase" | "uppercase" => "did you mean `upper`?",
        "strip" => "did you mean `trim`?",
        "splitpart" | "stringsplit" => "write `split(s, separator)`, and `[0]` after it for the first part",
        "regexpmatches" | "regexplike" | "like" => "did you mean `matches`?",
        "regexpextract" => "did you mean `extract`?",
        "regexpreplace" => "did you mean `replace_all`?",
        "mean" | "average" => "did you mean `avg`?",
        "std" | "stdev" | "stddevsamp" => "did you mean `stddev`?",
        "var" | "varsamp" => "did you mean `variance`?",
        "percentile" | "percentilecont" | "quantilecont" => "write `quantile(x, 0.9)`",
        "nunique" | "distinctcount" | "distinct" => "did you mean `count_distinct`?",
        "approxcountdistinct" => "did you mean `approx_distinct`?",
        "list" | "arrayagg" | "collectlist" => "did you mean `collect`?",
        "stringagg" | "groupconcat" | "listagg" => "write `join(collect(x), separator)`",
        "argmax" | "argmin" | "maxby" | "minby" => "`max_by` and `min_by` are operators: `group_by key | max_by x`",
        "unnest" | "explode" => "write `each x in LIST`",
        "cast" | "trycast" | "convert" => "convert with `int(x)`, `float(x)`, `string(x)`, `date(x)` and the like",
        "str" | "tostring" | "text" => "did you mean `string`?",
        "integer" | "toint" | "long" => "did you mean `int`?",
        "double" | "tofloat" => "did you mean `float`?",
        "log" => "`ln` is the natural logarithm; for base 10, write `ln(x) / ln(10)`",
        "mod" => "write `a % b`",
        "datetrunc" | "timebucket" => "write `truncate(t, \"month\")` or `truncate(t, 1h)`",
        "datediff" => "subtract the times, and divide by a unit: `(a - b) / 1d`",
        "dateadd" => "add a duration: `t + 7d`",
        "datepart" => "use `year`, `month`, `day`, `hour`, `minute`, `second` or `weekday`",
        "strftime" | "dateformat" | "tochar" => "did you mean `format_time`?",
        "strptime" | "todate" | "totimestamp" => "write `date(text, format)` or `timestamp(text, format)`",
        "now" | "today" | "currentdate" => "a program does not read the clock: pass the time as a `param`",
        "isnull" | "isna" => "write `x is null`",
        "iif" | "when" | "ifelse" => "write `if C then A else B`",
        _ => return None,
    })
}

/// The type that other languages mean by a name.
pub fn for_type(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().as_str() {
        "text" | "varchar" | "str" | "utf8" => "string",
        "integer" | "bigint" | "long" | "int32" | "int64" | "i64" => "int",
        "double" | "real" | "number" | "float64" | "f64" => "float",
        "decimal" | "numeric" => "decimal(18, 2)",
        "boolean" => "bool",
        "datetime" | "timestamptz" => "timestamp",
        "interval" => "duration",
        _ => return None,
    })
}
