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
    Import,
    Test,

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
    EventTime,
    Dedupe,
    Skip,
    Unpivot,
    Annotate,
    Running,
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
    SemiJoin,
    AntiJoin,
    CrossJoin,
    AsofJoin,
    Into,

    On,
    By,
    Asc,
    Desc,
    Where,
    For,
}

use Keyword::*;

impl Keyword {
    pub fn is_join(self) -> bool {
        matches!(self, Join | LeftJoin | RightJoin | FullJoin | SemiJoin | AntiJoin | CrossJoin | AsofJoin)
    }

    fn takes_options(self) -> bool {
        self.is_join() || matches!(self, Annotate | Running | EventTime | Dedupe | PartitionPersist)
    }
}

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
    ("import", Import),
    ("test", Test),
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
    ("event_time", EventTime),
    ("dedupe", Dedupe),
    ("skip", Skip),
    ("unpivot", Unpivot),
    ("annotate", Annotate),
    ("running", Running),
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
    ("semi_join", SemiJoin),
    ("anti_join", AntiJoin),
    ("cross_join", CrossJoin),
    ("asof_join", AsofJoin),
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

/// The statement itself, or a pair of brackets in it that is still open.
#[derive(Clone, Copy, Default)]
struct Level {
    is_square: bool,
    /// The operator of the step that is being read at this level.
    operator: Option<Keyword>,
}

impl Level {
    fn keyword_after_value(self, word: &str) -> Option<Keyword> {
        match word {
            "into" if matches!(self.operator, Some(PersistentAggregate | Unpivot)) => Some(Into),
            "where" if self.operator.is_some_and(Keyword::is_join) => Some(Where),
            "for" if self.is_square => Some(For),
            _ => find(AFTER_A_VALUE, word),
        }
    }
}

/// Marks the keywords of one statement.
pub fn classify(statement: &[Spanned]) -> Vec<Spanned> {
    let mut tokens: Vec<Spanned> = Vec::with_capacity(statement.len());
    let (mut level, mut outer_levels) = (Level::default(), Vec::new());
    // Whether this is a `let`, `table` or `query` whose `from` is still to come.
    let mut awaits_pipeline = false;
    for (position, Spanned { token, span }) in statement.iter().enumerate() {
        let (previous, rest) = (tokens.last().map(|previous| &previous.token), &statement[position + 1..]);
        let keyword = match (previous, token) {
            (None, Token::Word(word)) => find(STATEMENTS, word),
            (Some(Token::Pipe), Token::Word(word)) => {
                level.operator = operator(word);
                level.operator
            }
            (Some(Token::Assign), Token::Word(word)) if word == "from" && awaits_pipeline => Some(From),
            (_, Token::Word(word)) if word == "from" && ends_with_join_and_bracket(&tokens) => Some(From),
            (Some(previous), Token::Word(word)) if previous.ends_value() => level.keyword_after_value(word),
            _ => None,
        };
        if token.opens() {
            outer_levels.push(level);
            level = Level { is_square: *token == Token::OpenSquare, operator: None };
        } else if token.closes() {
            level = outer_levels.pop().unwrap_or(level);
        }
        awaits_pipeline = matches!(keyword, Some(Let | Table | Query)) || (awaits_pipeline && keyword != Some(From));
        let is_table = tokens.first().is_some_and(|first| first.token == Token::Keyword(Table));
        let is_in_table_head = is_table && awaits_pipeline && outer_levels.is_empty();
        let takes_options = is_in_table_head || level.operator.is_some_and(Keyword::takes_options);
        if *token == Token::Comma && takes_options && starts_with_option(rest) {
            tokens.push(Spanned { token: Token::StepOption, span: *span });
        }
        tokens.push(Spanned { token: keyword.map_or_else(|| token.clone(), Token::Keyword), span: *span });
        let may_bind = matches!(keyword, Some(Each | FlatMap | Aggregate | PartitionAggregate | PersistentAggregate));
        if may_bind && starts_with_binding(rest) {
            tokens.push(Spanned { token: Token::Binding, span: *span });
        }
    }
    tokens
}

fn ends_with_join_and_bracket(tokens: &[Spanned]) -> bool {
    let [.., join, bracket] = tokens else { return false };
    join.token.keyword().is_some_and(Keyword::is_join) && bracket.token == Token::OpenRound
}

/// Whether the tokens start as `name:`.
fn starts_with_option(tokens: &[Spanned]) -> bool {
    matches!(tokens, [name, colon, ..] if name.token.is_name() && colon.token == Token::Colon)
}

/// Whether the tokens start as `x, y in`.
fn starts_with_binding(tokens: &[Spanned]) -> bool {
    let is_name_then = |pair: &[Spanned], next: Token| pair[0].token.is_name() && pair[1].token == next;
    tokens
        .chunks_exact(2)
        .find(|pair| !is_name_then(pair, Token::Comma))
        .is_some_and(|pair| is_name_then(pair, Token::In))
}
