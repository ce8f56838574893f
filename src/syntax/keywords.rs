//! Decides which words are keywords.
//!
//! A field may be called `from`, `desc` or `count`, so a word is a keyword only where no name could stand: at the
//! start of a statement, after `|`, or straight after a value. The grammar then needs no special cases.

use super::lexer::{Spanned, Token};
use crate::diagnostic::{Diagnostic, Span, name_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    From,
    Let,
    Param,
    Fn,
    Combiner,
    Reducer,
    Aggregator,
    State,
    Table,
    Checkpoint,
    Query,

    Each,
    Filter,
    Map,
    FlatMap,
    Project,
    Drop,
    Rename,
    Peek,
    MinBy,
    MaxBy,
    Shuffle,
    Broadcast,
    PartitionBy,
    Global,
    BatchGlobal,
    Partition,
    ParallelismHint,
    Sort,
    Take,
    Distinct,
    GroupBy,
    Aggregate,
    PartitionAggregate,
    PersistentAggregate,
    PartitionPersist,
    StateQuery,
    Window,
    Merge,
    Join,
    LeftJoin,
    RightJoin,
    FullJoin,
    Into,

    On,
    By,
    Asc,
    Desc,
}

use Keyword::*;

const STATEMENTS: &[(&str, Keyword)] = &[
    ("from", From),
    ("let", Let),
    ("param", Param),
    ("fn", Fn),
    ("combiner", Combiner),
    ("reducer", Reducer),
    ("aggregator", Aggregator),
    ("state", State),
    ("table", Table),
    ("checkpoint", Checkpoint),
    ("query", Query),
];

const OPERATORS: &[(&str, Keyword)] = &[
    ("each", Each),
    ("filter", Filter),
    ("map", Map),
    ("flat_map", FlatMap),
    ("project", Project),
    ("drop", Drop),
    ("rename", Rename),
    ("peek", Peek),
    ("min_by", MinBy),
    ("max_by", MaxBy),
    ("shuffle", Shuffle),
    ("broadcast", Broadcast),
    ("partition_by", PartitionBy),
    ("global", Global),
    ("batch_global", BatchGlobal),
    ("partition", Partition),
    ("parallelism_hint", ParallelismHint),
    ("sort", Sort),
    ("take", Take),
    ("distinct", Distinct),
    ("group_by", GroupBy),
    ("aggregate", Aggregate),
    ("partition_aggregate", PartitionAggregate),
    ("persistent_aggregate", PersistentAggregate),
    ("partition_persist", PartitionPersist),
    ("state_query", StateQuery),
    ("window", Window),
    ("merge", Merge),
    ("join", Join),
    ("left_join", LeftJoin),
    ("right_join", RightJoin),
    ("full_join", FullJoin),
    ("into", Into),
];

const TRIDENT_SPELLINGS: &[(&str, Keyword)] = &[
    ("flatMap", FlatMap),
    ("minBy", MinBy),
    ("min", MinBy),
    ("maxBy", MaxBy),
    ("max", MaxBy),
    ("groupBy", GroupBy),
    ("partitionBy", PartitionBy),
    ("batchGlobal", BatchGlobal),
    ("parallelismHint", ParallelismHint),
    ("partitionAggregate", PartitionAggregate),
    ("persistentAggregate", PersistentAggregate),
    ("stateQuery", StateQuery),
    ("partitionPersist", PartitionPersist),
];

const AFTER_A_VALUE: &[(&str, Keyword)] = &[("on", On), ("by", By), ("asc", Asc), ("desc", Desc)];

fn find(table: &[(&str, Keyword)], word: &str) -> Option<Keyword> {
    table.iter().find(|(spelling, _)| *spelling == word).map(|(_, keyword)| *keyword)
}

fn operator(word: &str) -> Option<Keyword> {
    find(OPERATORS, word).or_else(|| find(TRIDENT_SPELLINGS, word))
}

pub fn is_operator(word: &str) -> bool {
    operator(word).is_some()
}

pub fn starts_statement(word: &str) -> bool {
    find(STATEMENTS, word).is_some()
}

/// Marks the keywords of one statement.
pub fn classify(statement: &[Spanned]) -> Result<Vec<Spanned>, Diagnostic> {
    let mut tokens: Vec<Spanned> = Vec::with_capacity(statement.len());
    for (position, Spanned { token, span }) in statement.iter().enumerate() {
        let keyword = match token {
            Token::Word(word) => keyword_after(&tokens, word, *span)?,
            _ => None,
        };
        tokens.push(Spanned { token: keyword.map_or_else(|| token.clone(), Token::Keyword), span: *span });
        let may_bind = matches!(keyword, Some(Each | FlatMap | Aggregate | PartitionAggregate | PersistentAggregate));
        if may_bind && starts_with_binding(&statement[position + 1..]) {
            tokens.push(Spanned { token: Token::Binding, span: *span });
        }
    }
    Ok(tokens)
}

fn keyword_after(before: &[Spanned], word: &str, span: Span) -> Result<Option<Keyword>, Diagnostic> {
    let Some(previous) = before.last() else {
        return find(STATEMENTS, word).map(Some).ok_or_else(|| unknown_statement(word, span));
    };
    Ok(match &previous.token {
        Token::Pipe => Some(operator(word).ok_or_else(|| unknown_operator(word, span))?),
        Token::Assign if word == "from" && awaits_pipeline(before) => Some(From),
        token if token.ends_value() && word == "into" && last_keyword(before) == Some(PersistentAggregate) => {
            Some(Into)
        }
        token if token.ends_value() => find(AFTER_A_VALUE, word),
        _ => None,
    })
}

fn last_keyword(tokens: &[Spanned]) -> Option<Keyword> {
    tokens.iter().rev().find_map(|token| if let Token::Keyword(keyword) = token.token { Some(keyword) } else { None })
}

/// Whether the tokens are the head of a statement that names a pipeline.
fn awaits_pipeline(tokens: &[Spanned]) -> bool {
    matches!(tokens[0].token, Token::Keyword(Let | Table | Query))
        && !tokens.iter().any(|it| it.token == Token::Keyword(From))
}

/// Whether the tokens start as `x, y in`.
fn starts_with_binding(tokens: &[Spanned]) -> bool {
    let is_name_then = |pair: &[Spanned], next: Token| pair[0].token.is_name() && pair[1].token == next;
    tokens
        .chunks_exact(2)
        .find(|pair| !is_name_then(pair, Token::Comma))
        .is_some_and(|pair| is_name_then(pair, Token::In))
}

fn unknown_statement(word: &str, span: Span) -> Diagnostic {
    let words = || STATEMENTS.iter().map(|(word, _)| *word);
    Diagnostic::at(span, format!("a statement cannot start with `{word}`"))
        .suggest(word, words())
        .help(r#"a pipeline starts with its source: from csv("file.csv") | …"#)
        .help(format!("a statement starts with one of {}", name_list(words())))
}

fn unknown_operator(word: &str, span: Span) -> Diagnostic {
    let error = Diagnostic::at(span, format!("there is no operator `{word}`"));
    let words = || OPERATORS.iter().map(|(word, _)| *word);
    match habit(word) {
        Some(help) => error.help(help),
        None if crate::diagnostic::nearest(word, words()).is_some() => error.suggest(word, words()),
        None => error.help(format!("the operators are {}", name_list(words()))),
    }
}

/// What to write for an operator of SQL, PRQL or a data frame library.
pub fn habit(word: &str) -> Option<&'static str> {
    Some(match word.to_lowercase().as_str() {
        "where" | "having" => "write `filter CONDITION`",
        "select" => "write `project a, b` to keep fields, or `map x = …` to compute them",
        "order" | "order_by" | "orderby" | "sort_by" => "write `sort KEY`, or `sort KEY desc`",
        "limit" | "head" | "top" => "write `take N`, or `take N by KEY desc`",
        "group" => "write `group_by KEY | aggregate …`",
        "derive" | "mutate" | "extend" | "with_columns" => "write `each name = …`",
        "summarize" | "summarise" | "agg" => "write `aggregate name = …`",
        "count" => "write `aggregate count()`",
        "unique" | "uniq" | "dedup" => "write `distinct`",
        "explode" | "unnest" => "write `each x in LIST`",
        "union" | "append" | "concat" => "write `merge STREAM`",
        "inner_join" | "inner" | "left" | "right" | "full" | "outer_join" => {
            "write `join`, `left_join`, `right_join` or `full_join`"
        }
        "localorshuffle" => "write `shuffle`",
        _ => return None,
    })
}
