//! Guesses what was meant from the tokens around the one that the parser stopped at. The first guess that fits wins.

use super::ast::Literal;
use super::errors::ErrorContext;
use super::keywords::Keyword as K;
use super::lexer::Token::{self, *};
use super::other_languages;

const NEEDS_ELSE: &str = "an `if` needs an `else`; `else null` will do";
const CONDITIONAL: &str = "write `if C then A else B`";
const RUNNING: &str = "write the items, the order and the frame as in `running total = sum(x) by at, last: 5`";

pub fn hint(context: &ErrorContext) -> Option<String> {
    let fixed =
        [for_statement, for_java, for_operator, for_sql, for_punctuation].iter().find_map(|guess| guess(context));
    fixed.map(str::to_owned).or_else(|| for_word(context))
}

/// The word before the one that was found, in small letters.
fn previous_word(context: &ErrorContext) -> String {
    if let Some(Word(word)) = context.previous() { word.to_lowercase() } else { String::new() }
}

fn is_within(context: &ErrorContext, bracket: Token) -> bool {
    context.open_bracket().is_some_and(|open| open.token == bracket)
}

fn for_statement(context: &ErrorContext) -> Option<&'static str> {
    let is_aggregator = matches!(context.statement()?, K::Combiner | K::Reducer | K::Aggregator);
    Some(match (context.statement()?, context.previous()?, context.found()) {
        (K::Let, Assign, Some(OpenRound)) if context.expects("from") => "a pipeline takes no brackets around it",
        (K::Let, Assign, Some(Literal(_) | OpenSquare | OpenCurly | Minus)) if context.expects("from") => {
            "`let` names a stream; a constant is written `param name = 1`, and used as `$name`"
        }
        (K::Let | K::Table | K::Query, Assign, _) if context.expects("from") => {
            r#"a pipeline starts with its source: from csv("file.csv") | …"#
        }
        (K::Let, _, _) if context.before.len() == 2 => "write `let name = from …`, or for a function `fn name(x) = …`",
        (K::Param, Keyword(_), Some(Dollar)) => "a param has a `$` only where it is used",
        (K::Fn, Word(_), Some(Colon))
            if context.before_bracket().is_some() && context.expects(")") && !context.expects("+") =>
        {
            "a function's arguments have no types; it is typed at each call"
        }
        (K::Fn, _, Some(OpenCurly)) if context.expects("=") => "a function is one expression: `fn name(x) = …`",
        (K::Query, ..) if context.before.len() == 2 => {
            "a query has brackets, even with no arguments: `query name() = …`"
        }
        (K::Import, ..) if context.before.len() == 1 => r#"write the path of a file: import "lib/money.trq";"#,
        (K::Test, _, Some(Assign)) => "a test is written `test name(source: rows([…]), param: 3)`",
        (K::Table, ..) if context.before.len() == 2 => "a table has a key: `table name by key = from …`",
        (_, _, Some(Colon)) if is_aggregator && context.expects("=") => "a clause is written `name = value`",
        (_, _, Some(Semicolon | Word(_))) if is_aggregator && is_within(context, OpenCurly) && context.expects(",") => {
            "clauses are separated by `,`"
        }
        _ => return None,
    })
}

fn for_java(context: &ErrorContext) -> Option<&'static str> {
    Some(match (context.previous()?, context.found()?) {
        (Word(new), Word(_)) if new == "new" => {
            "there are no Java classes: name fields bare, as in `group_by word`, and call functions, as in `count()`"
        }
        (CloseRound | Word(_), Dot) if context.operator().is_none() && context.statement() == Some(K::From) => {
            let is_file = matches!(context.previous(), Some(Word(_)))
                && context.after.get(2).is_none_or(|next| next.token != OpenRound);
            if is_file {
                r#"name the format, and put the path in quotes: from csv("file.csv")"#
            } else {
                "operators are joined with `|`"
            }
        }
        (Word(_), OpenRound) if context.follows(&[Dot], 1) => {
            "there are no methods: write `lower(x)` for a function, and `| take 5` for an operator"
        }
        (Keyword(_), OpenRound) if !context.expects("(") => "an operator takes no round brackets",
        _ => return None,
    })
}

fn for_operator(context: &ErrorContext) -> Option<&'static str> {
    let is_join = context.operator().is_some_and(K::is_join) && !context.is_after_where();
    let is_wrapped = matches!(context.before_bracket(), Some(Keyword(_)));
    Some(match (context.operator(), context.previous()?, context.found()) {
        (_, Pipe, None) => "remove the last `|`",
        (_, Comma, None | Some(Pipe)) if context.open_bracket().is_none() => "remove the last `,`",
        (_, Keyword(K::From), Some(Literal(_))) => r#"name the file's format: from csv("file.csv")"#,
        (_, Keyword(K::Into), Some(Literal(_))) => r#"name the file's format: into csv("file.csv")"#,
        (None, _, Some(Comma)) if context.statement() == Some(K::From) && context.open_bracket().is_none() => {
            "a pipeline has one source: name another with `let`, and `join` or `merge` it"
        }
        (_, Keyword(_), Some(OpenCurly)) if !context.expects("{") => "an operator's items take no brackets around them",
        (_, _, Some(Assign | Comma | CloseCurly)) if is_wrapped && is_within(context, OpenCurly) => {
            "an operator's items take no brackets around them"
        }
        (Some(operator), _, Some(Assign | Comma)) if is_wrapped && operator != K::Filter => {
            "an operator's items take no brackets around them"
        }
        (Some(K::Annotate), _, Some(Keyword(K::By))) => {
            "`annotate` covers whole groups, which `group_by` names before it; for rows in order, use `running`"
        }
        (Some(K::Running), _, Some(Word(word))) if word == "last" || word.eq_ignore_ascii_case("order") => RUNNING,
        (Some(K::Running), _, Some(Word(word))) if word.eq_ignore_ascii_case("partition") => RUNNING,
        (Some(K::Running), Word(word), _) if word == "by" => RUNNING,
        (Some(K::Running), _, Some(Keyword(K::By))) => RUNNING,
        (Some(K::Running), Word(word), Some(Assign)) if word == "last" => RUNNING,
        (_, _, Some(Keyword(K::On))) if context.is_after_where() => "`on` comes before `where`",
        (_, _, Some(Comma)) if context.is_after_where() && context.expects("|") => "join conditions with `and`",
        (Some(K::Unpivot), ..) => "write `unpivot a, b into name, value`",
        (_, Keyword(_), Some(Star)) => "every field is kept unless an operator removes it",
        (_, Keyword(K::Distinct), Some(_)) => "`distinct` compares whole rows: put `project` before it",
        (Some(K::PersistentAggregate), _, None | Some(Pipe)) if context.expects("into") => {
            "name the state that keeps the results: `persistent_aggregate count() into counts`"
        }
        (_, _, Some(Assign)) if is_join => "write `==` between the keys: `join other on x == y`",
        (_, _, Some(Dot)) if is_join => "keys are bare fields, with this stream's on the left: `join other on x == y`",
        (_, _, Some(And)) if is_join => {
            "keys are separated by `,`, and other conditions follow `where`: `join other on id, x == y where a < b`"
        }
        (_, _, Some(Less | Greater | LessOrEqual | GreaterOrEqual | NotEqual)) if is_join => {
            "`on` takes equal keys, and other conditions follow `where`: `join other on id where a < b`"
        }
        (_, _, Some(Word(word))) if is_join && word.eq_ignore_ascii_case("using") => "write `on key`",
        _ if is_join && (!context.expects("word") || context.found() == Some(&OpenRound)) => {
            "write `join other on id, x == y`, where `other` is the name of a `let`, or `(from …)`"
        }
        (Some(K::Merge), _, Some(OpenRound)) => "name the other stream with `let`, and write `merge other`",
        (_, _, Some(Literal(Literal::String(_)))) if context.expects("word") && !context.expects("literal") => {
            "quotes make a string; a name stands bare, or between backticks: `Order Date`"
        }
        (Some(K::Rename), _, _) if context.expects("=") => "write `rename new = old`",
        (Some(K::Project), _, Some(found)) if !found.is_name() && !found.closes() && context.expects("|") => {
            "`map` computes fields; `project` keeps them"
        }
        (Some(K::Each | K::Map | K::Aggregate | K::GroupBy), _, Some(Colon)) if context.open_bracket().is_none() => {
            "a field is named with `=`: `name = value`"
        }
        (Some(K::Sort | K::MinBy | K::MaxBy), Word(by), _) if by == "by" => "the keys follow straight on, with no `by`",
        (Some(K::Take), _, Some(Comma)) => other_languages::SKIP,
        (Some(K::Aggregate), _, Some(Keyword(K::By))) => "the keys come first: `group_by key | aggregate …`",
        (Some(K::Filter), _, Some(Comma)) if context.open_bracket().is_none() => "join conditions with `and`",
        _ => return None,
    })
}

fn for_sql(context: &ErrorContext) -> Option<&'static str> {
    let next = context.after.get(1).map(|token| &token.token);
    Some(match (context.previous()?, previous_word(context).as_str(), context.found()?) {
        (OpenRound, _, Star) if next == Some(&CloseRound) => "`count()` counts all rows",
        (_, "distinct", _) if context.open_bracket().is_some() => "write `count_distinct(x)`",
        (_, "case", _) => CONDITIONAL,
        (_, "select", _) | (_, "from", Word(_)) if is_within(context, OpenRound) => subquery_hint(context),
        (_, "interval", Literal(_)) => "a duration is written `1d`, `2h`, `10m` or `5s`",
        (_, "date" | "timestamp", Literal(_)) => r#"a call needs brackets: date("2024-01-31")"#,
        (_, "f" | "s", Literal(Literal::String(_))) => r#"join strings with `+`: "id " + string(id)"#,
        (_, "sum" | "count" | "min" | "max" | "avg" | "average", Word(word))
            if other_languages::in_expression(word).is_none() =>
        {
            "a call needs brackets: `sum(x)`"
        }
        (_, "not" | "if", _) => "reserved words are written in small letters",
        (_, _, Word(word)) if word.eq_ignore_ascii_case("as") && context.open_bracket().is_some() => {
            "convert with `int(x)`, `float(x)`, `string(x)`, `date(x)` and the like"
        }
        (Is | Not, _, Literal(_)) if context.expects("null") && !context.expects("literal") => {
            "`is` tests only for null; write `==` or `!=` to compare"
        }
        (Not, _, Null) => "write `is not null`",
        (_, _, Comma) if is_within(context, OpenRound) && context.before_bracket() == Some(&If) => CONDITIONAL,
        (_, _, Comma) if is_within(context, OpenRound) && !context.expects("literal") => "a list is written `[1, 2]`",
        _ => return None,
    })
}

/// For a bracket that starts with `select` or `from`.
fn subquery_hint(context: &ErrorContext) -> &'static str {
    let is_test = |token: &Token| *token == In || matches!(token, Word(word) if word.eq_ignore_ascii_case("exists"));
    let is_not = |token: &Token| *token == Not || matches!(token, Word(word) if word.eq_ignore_ascii_case("not"));
    match context.before {
        [.., not, test, _, _] if is_test(&test.token) && is_not(&not.token) => {
            "to keep the rows that have no match, write a step `| anti_join (from …) on key`"
        }
        [.., test, _, _] if is_test(&test.token) => {
            "to keep the rows that have a match, write a step `| semi_join (from …) on key`"
        }
        _ => {
            "an expression has no subqueries: write a step `| join (from …) on key`, or `| cross_join (from …)` for one value"
        }
    }
}

fn for_punctuation(context: &ErrorContext) -> Option<&'static str> {
    Some(match (context.previous()?, context.found()) {
        (_, None | Some(Pipe | Comma | CloseRound)) if context.lacks_else() && context.expects("else") => NEEDS_ELSE,
        (_, Some(OpenCurly | Colon)) if context.lacks_then() => CONDITIONAL,
        (_, Some(If)) if !context.expects("word") => CONDITIONAL,
        (_, Some(Keyword(K::For))) => "a list is made with `[x * 2 for x in xs if x > 0]`",
        (_, Some(Assign)) if is_within(context, OpenCurly) && context.expects(":") => {
            "a record's fields are written `{name: value}`"
        }
        (Assign, Some(Less | Greater)) | (Less | Greater, Some(Assign)) => "write `<=` or `>=`",
        (_, Some(Assign)) if context.after.get(1).is_some_and(|next| next.token == Less) => "write `<=`",
        (Plus | Minus | Star | Slash, Some(Assign)) => "write `x = x + 1`",
        (_, Some(Assign)) if context.expects("==") && context.before_bracket().is_some_and(Token::is_name) => {
            "write `name: value` for an option, or `==` to compare"
        }
        (_, Some(Assign)) if context.expects("==") => "write `==` to compare",
        (_, Some(Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)) if context.expects("and") => {
            "comparisons do not chain: write `a < b and b < c`"
        }
        (_, Some(If | Not)) if context.expects("literal") => "put round brackets around it",
        (_, Some(Pipe)) if context.closes_later() => {
            "`|` only joins the steps of a pipeline; between conditions, write `or`"
        }
        (_, Some(Colon)) if is_within(context, OpenSquare) => {
            "write `slice(list, start, length)`, or `substring(s, start, length)` for text"
        }
        (Dollar, Some(OpenCurly | OpenRound | Literal(_))) => "a param is written `$name`",
        (_, Some(Dot)) if context.expects("literal") => "a number starts with a digit, as in `0.5`",
        (Dot, _) if matches!(context.before[context.before.len() - 2].token, Literal(_)) => {
            "a point needs a digit after it, as in `1.0`"
        }
        (Literal(Literal::String(_)), Some(Literal(Literal::String(_)))) => {
            r#"join strings with `+`; a quote inside a string is written \' or \""#
        }
        _ => return None,
    })
}

fn for_word(context: &ErrorContext) -> Option<String> {
    let found = context.after.first()?;
    let Word(word) = &found.token else {
        let is_reserved = matches!(found.token, And | Or | Not | In | Is | If | Then | Else | Null);
        let is_name =
            is_reserved && context.expects("word") && context.after.get(1).is_none_or(|next| !next.token.ends_value());
        if !is_name {
            return None;
        }
        return Some(format!("this word is reserved; as a name it needs backticks: `{}`", context.text_of(found)));
    };
    let lower = word.to_lowercase();
    let keywords = ["and", "or", "not", "in", "is", "null", "then", "else", "asc", "desc", "by", "on", "from"];
    Some(match (other_languages::in_expression(word), other_languages::operator(word)) {
        _ if lower != *word && keywords.contains(&lower.as_str()) => format!("write `{lower}` in small letters"),
        (Some(help), _) => help.into(),
        (_, Some(help)) if context.open_bracket().is_none() => format!("start a new step with `|`, and {help}"),
        _ if word == "into" => "`into` is a step of its own: `| into csv(\"file.csv\")`".into(),
        _ if context.previous()?.is_name() => {
            "put `,` between two names, or backticks around one with a space in it".into()
        }
        _ if context.expects(",") => "is a `,` missing before it?".into(),
        _ => return None,
    })
}
