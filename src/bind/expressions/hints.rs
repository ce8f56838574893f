//! Advice for those who write the names that other languages use.

/// What to write for a function of another language.
pub fn for_function(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().replace('_', "").as_str() {
        "coalesce" | "ifnull" | "nvl" | "fillna" | "fillnull" => "write `a ?? b`",
        "nullif" => "write `if a == b then null else a`",
        "concat" | "format" => "join strings with `+`",
        "len" | "size" | "charlength" | "cardinality" => "did you mean `length`?",
        "substr" | "left" | "right" => "write `substring(s, start, length)`, which counts from 0",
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
        "argmax" | "argmin" => "write `arg_max(x, by)` or `arg_min(x, by)`",
        "maxby" | "minby" => "write `arg_max(x, by)` or `arg_min(x, by)`; for whole rows, `group_by key | max_by x`",
        "varpop" => "did you mean `variance_pop`?",
        "covarsamp" | "covar" | "cov" => "did you mean `covariance`?",
        "covarpop" => "`covariance` is that of a sample; multiply it by `(n - 1) / n`, for n pairs",
        "correlation" => "did you mean `corr`?",
        "exists" => "keep the rows that have a match with `semi_join`, or those that have none with `anti_join`",
        "rownum" | "rownumber" => "write `running n = row_number()`",
        "ntile" => {
            "for 4 parts: `annotate rows = count() | running tile = (row_number() - 1) * 4 // rows + 1 by x`, \
             with any `group_by` before both"
        }
        "percentrank" => {
            "write `annotate rows = count() | running share = (rank() - 1) / greatest(rows - 1, 1) by x`, \
             with any `group_by` before both"
        }
        "cumedist" => {
            "write `annotate rows = count() | running share = (rows - rank() + 1) / rows by x desc`, \
             with any `group_by` before both"
        }
        "firstvalue" => "write `running v = first(x) by time`",
        "lastvalue" => "write `annotate v = arg_max(x, time)`, or `last(x)` for the order of the stream",
        "nthvalue" => "write `annotate v = collect(x)[n]`, which counts from 0",
        "cumsum" => "write `running total = sum(x)`",
        "shift" => "write `running before = lag(x)`",
        "strpos" | "instr" | "position" | "locate" | "charindex" | "find" | "listposition" | "arrayposition" => {
            "write `index_of(s, part)` or `index_of(list, x)`, which counts from 0 and is null if there is none"
        }
        "lstrip" | "trimstart" => "did you mean `ltrim`?",
        "rstrip" | "trimend" => "did you mean `rtrim`?",
        "zfill" | "padstart" | "padleft" => "write `lpad(s, n, \"0\")`",
        "octetlength" | "strlen" => "did you mean `byte_length`?",
        "sha2" => "did you mean `sha256`?",
        "listsort" | "arraysort" | "sortarray" | "sort" => "did you mean `sorted`?",
        "listdistinct" | "arraydistinct" => "did you mean `unique`?",
        "listreverse" | "arrayreverse" | "reversed" => "did you mean `reverse`?",
        "listslice" | "arrayslice" => "write `slice(list, start, length)`, which counts from 0",
        "listcontains" | "arraycontains" => "write `x in list`",
        "listconcat" | "arrayconcat" => "join lists with `+`",
        "listtransform" | "arraytransform" | "listapply" | "transform" | "map" => "write `[E for x in list]`",
        "listfilter" | "arrayfilter" | "filter" => "write `[x for x in list if C]`",
        "jsonextract" | "jsonextractstring" | "jsonextractscalar" | "jsonvalue" | "getjsonobject" => {
            "write `json_get(s, \"a.b[0]\")`, or `parse_json(s, TYPE)` for a value of a known type"
        }
        "unnest" | "explode" => "write `each x in LIST`",
        "cast" | "trycast" | "convert" => "convert with `int(x)`, `float(x)`, `string(x)`, `date(x)` and the like",
        "str" | "tostring" | "text" => "did you mean `string`?",
        "integer" | "toint" | "long" => "did you mean `int`?",
        "double" | "tofloat" => "did you mean `float`?",
        "log" => "say which base: `ln(x)`, `log10(x)` or `log2(x)`",
        "power" => "did you mean `pow`?",
        "isnan" => "did you mean `is_nan`?",
        "mod" => "write `a % b`",
        "datetrunc" | "timebucket" => "write `truncate(t, \"month\")` or `truncate(t, 1h)`",
        "datediff" => "subtract the times, and divide by a unit: `(a - b) / 1d`",
        "dateadd" | "datesub" | "timestampadd" => {
            "write `add_days(t, n)` or `add_months(t, n)`, or add a duration: `t + 2h`"
        }
        "datepart" => "use `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second` or `weekday`",
        "strftime" | "dateformat" | "tochar" => "did you mean `format_time`?",
        "strptime" | "todate" | "totimestamp" => "write `date(text, format)` or `timestamp(text, format)`",
        "dayofweek" | "isodow" => "write `weekday(t)`, which is 1 for Monday",
        "weekofyear" | "isoweek" => "did you mean `week`?",
        "today" | "currentdate" => "write `date(now())`",
        "currenttimestamp" | "getdate" => "did you mean `now`?",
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
