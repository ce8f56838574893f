//! Decides which words are keywords.
//!
//! A field may be called `from`, `desc` or `count`, so a word is a keyword only where no name could stand: at the
//! start of a statement, after `|`, or straight after a value. The grammar then needs no special cases.

use super::lexer::{Spanned, Token};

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

pub const STATEMENTS: &[(&str, Keyword)] = &[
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

pub const OPERATORS: &[(&str, Keyword)] = &[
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

pub const TRIDENT_ALIASES: &[(&str, Keyword)] = &[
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

pub const AFTER_A_VALUE: &[(&str, Keyword)] = &[("on", On), ("by", By), ("asc", Asc), ("desc", Desc)];

fn find(table: &[(&str, Keyword)], word: &str) -> Option<Keyword> {
    table.iter().find(|(text, _)| *text == word).map(|(_, keyword)| *keyword)
}

fn operator(word: &str) -> Option<Keyword> {
    find(OPERATORS, word).or_else(|| find(TRIDENT_ALIASES, word))
}

pub fn is_operator(word: &str) -> bool {
    operator(word).is_some()
}

pub fn starts_statement(word: &str) -> bool {
    find(STATEMENTS, word).is_some()
}

pub fn statements() -> impl Iterator<Item = &'static str> {
    STATEMENTS.iter().map(|(word, _)| *word)
}

pub fn operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().map(|(word, _)| *word)
}

/// Marks the keywords of one statement.
pub fn classify(statement: &[Spanned]) -> Vec<Spanned> {
    let mut tokens: Vec<Spanned> = Vec::with_capacity(statement.len());
    let mut last_keyword = None;
    // Whether this is a `let`, `table` or `query` whose `from` is still to come.
    let mut awaits_pipeline = false;
    for (position, Spanned { token, span }) in statement.iter().enumerate() {
        let keyword = match (tokens.last().map(|previous| &previous.token), token) {
            (None, Token::Word(word)) => find(STATEMENTS, word),
            (Some(Token::Pipe), Token::Word(word)) => operator(word),
            (Some(Token::Assign), Token::Word(word)) if word == "from" && awaits_pipeline => Some(From),
            (Some(previous), Token::Word(word)) if previous.ends_value() => match word.as_str() {
                "into" if last_keyword == Some(PersistentAggregate) => Some(Into),
                _ => find(AFTER_A_VALUE, word),
            },
            _ => None,
        };
        last_keyword = keyword.or(last_keyword);
        awaits_pipeline = matches!(keyword, Some(Let | Table | Query)) || (awaits_pipeline && keyword != Some(From));
        tokens.push(Spanned { token: keyword.map_or_else(|| token.clone(), Token::Keyword), span: *span });
        let may_bind = matches!(keyword, Some(Each | FlatMap | Aggregate | PartitionAggregate | PersistentAggregate));
        if may_bind && starts_with_binding(&statement[position + 1..]) {
            tokens.push(Spanned { token: Token::Binding, span: *span });
        }
    }
    tokens
}

/// Whether the tokens start as `x, y in`.
fn starts_with_binding(tokens: &[Spanned]) -> bool {
    let is_name_then = |pair: &[Spanned], next: Token| pair[0].token.is_name() && pair[1].token == next;
    tokens
        .chunks_exact(2)
        .find(|pair| !is_name_then(pair, Token::Comma))
        .is_some_and(|pair| is_name_then(pair, Token::In))
}
