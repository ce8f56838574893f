//! What stands around one token of a program. It goes by tokens, since the text that is being typed seldom parses.

use crate::data::{Field, Type};
use crate::runtime::editor::Analysis;
use crate::support::diagnostic::Span;
use crate::syntax::ast::{Expr, Name, Statement};
use crate::syntax::{Spanned, Token};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub analysis: &'a Analysis,
    /// Among the tokens.
    at: usize,
}

impl<'a> Cursor<'a> {
    /// On the token at a byte of the program's own file. A name counts up to just after its end.
    pub fn new(analysis: &'a Analysis, offset: usize) -> Option<Cursor<'a>> {
        let (tokens, offset) = (&analysis.tokens, analysis.text.map.offset_in_text(offset));
        let first = tokens.partition_point(|token| token.span.end < offset);
        let touching = || (first..tokens.len()).take_while(|&at| tokens[at].span.touches(offset));
        let at = touching().find(|&at| tokens[at].token.is_name()).or_else(|| touching().last())?;
        let is_sign_of_param = tokens[at].token == Token::Dollar && at + 1 < tokens.len();
        Some(Cursor { analysis, at: at + usize::from(is_sign_of_param) })
    }

    fn spanned(self) -> &'a Spanned {
        &self.analysis.tokens[self.at]
    }

    pub fn token(self) -> &'a Token {
        &self.spanned().token
    }

    pub fn span(self) -> Span {
        self.spanned().span
    }

    pub fn name(self) -> Option<&'a str> {
        self.token().name()
    }

    pub fn is_word(self, word: &str) -> bool {
        matches!(self.token(), Token::Word(own) if own == word)
    }

    /// `None` at the start of a statement.
    pub fn previous(self) -> Option<Cursor<'a>> {
        Some(Cursor { at: self.at.checked_sub(1)?, ..self }).filter(|previous| *previous.token() != Token::Semicolon)
    }

    pub fn follows(self, token: Token) -> bool {
        self.previous().is_some_and(|previous| *previous.token() == token)
    }

    pub fn precedes(self, token: Token) -> bool {
        self.analysis.tokens.get(self.at + 1).is_some_and(|next| next.token == token)
    }

    /// The earlier tokens of its statement, the nearest first.
    pub fn earlier(self) -> impl Iterator<Item = Cursor<'a>> {
        std::iter::successors(self.previous(), |cursor| cursor.previous())
    }

    /// The same, without what is in brackets that are closed again.
    fn earlier_around(self) -> impl Iterator<Item = Cursor<'a>> {
        let mut closed = 0;
        self.earlier().filter(move |cursor| {
            let is_inside = closed > 0 || cursor.token().closes();
            closed += usize::from(cursor.token().closes());
            closed -= usize::from(closed > 0 && cursor.token().opens());
            !is_inside
        })
    }

    /// What closes the pipelines in brackets that are still open here.
    pub fn closers_of_pipelines(self) -> String {
        let is_open = |cursor: &Cursor| cursor.is_word("from") && cursor.follows(Token::OpenRound);
        ")".repeat(self.earlier_around().filter(is_open).count())
    }

    /// The innermost bracket that is still open, within its step.
    pub fn open_bracket(self) -> Option<Cursor<'a>> {
        self.earlier_around().take_while(|cursor| *cursor.token() != Token::Pipe).find(|cursor| cursor.token().opens())
    }

    /// The first word of its step.
    pub fn operator(self) -> Option<Cursor<'a>> {
        let pipe = self.earlier_around().find(|cursor| *cursor.token() == Token::Pipe)?;
        Some(Cursor { at: pipe.at + 1, ..self })
    }

    pub fn statement_start(self) -> Cursor<'a> {
        self.earlier().last().unwrap_or(self)
    }

    /// Those of the function or the clause whose body it is in.
    pub fn parameters(self) -> Vec<Cursor<'a>> {
        let has_bodies =
            ["fn", "combiner", "reducer", "aggregator"].iter().any(|word| self.statement_start().is_word(word));
        let assign =
            self.earlier().find(|cursor| *cursor.token() == Token::Assign && cursor.follows(Token::CloseRound));
        let head = assign.filter(|_| has_bodies).into_iter().flat_map(Cursor::earlier);
        head.take_while(|cursor| *cursor.token() != Token::OpenRound).filter(|cursor| cursor.name().is_some()).collect()
    }

    /// Those of the query that it is in.
    pub fn query_arguments(self) -> &'a [(Name, Option<Expr>)] {
        let name = Cursor { at: self.statement_start().at + 1, ..self };
        if name.at > self.at || !self.statement_start().is_word("query") {
            return &[];
        }
        let Some(Statement::Query(query)) = name.statement(|it| matches!(it, Statement::Query(_))) else { return &[] };
        &query.arguments
    }

    /// The names that earlier items of its step define.
    pub fn earlier_items(self) -> impl Iterator<Item = Cursor<'a>> {
        let in_step = self.earlier_around().take_while(|cursor| *cursor.token() != Token::Pipe);
        in_step.skip_while(|cursor| *cursor.token() != Token::Comma).filter(|cursor| cursor.precedes(Token::Assign))
    }

    /// Whether the name of a stream, a table or a state belongs here.
    pub fn names_stream(self) -> bool {
        let Some(previous) = self.previous() else { return false };
        let operator = self.operator().and_then(Cursor::name).unwrap_or_default();
        let takes_name =
            operator.ends_with("join") || ["merge", "state_query", "partition_persist"].contains(&operator);
        let starts_pipeline =
            previous.previous().is_none() || previous.follows(Token::Assign) || previous.follows(Token::OpenRound);
        (previous.is_word("from") && starts_pipeline)
            || (previous.follows(Token::Pipe) && takes_name)
            || (operator == "merge" && *previous.token() == Token::Comma)
            || (operator == "persistent_aggregate" && previous.is_word("into"))
    }

    /// The fields of the rows that go into its step.
    pub fn fields_before(self) -> &'a [Field] {
        let Some(operator) = self.operator() else { return &[] };
        let noted = self.analysis.rows.range(self.statement_start().span().start..=operator.span().start).next_back();
        noted.map_or(&[], |(_, fields)| fields)
    }

    /// The fields of the rows that come out of its step or its source.
    pub fn fields_after(self) -> &'a [Field] {
        let noted = self.analysis.rows.range(self.span().end..).next();
        let is_in_statement = |end: u32| {
            let mut between = self.analysis.tokens[self.at..].iter().take_while(|token| token.span.end <= end);
            between.all(|token| token.token != Token::Semicolon)
        };
        noted.filter(|(end, _)| is_in_statement(**end)).map_or(&[], |(_, fields)| fields)
    }

    /// The fields of the stream or the table that its step reads by name, as a join does.
    pub fn fields_of_other_input(self) -> &'a [Field] {
        let named = self.operator().map(|operator| Cursor { at: operator.at + 1, ..self });
        let other = named.filter(|named| named.at < self.at && named.names_stream()).and_then(Cursor::stream);
        other.map_or(&[], |other| fields_of(self.analysis, other))
    }

    /// The `let`, `table` or `state` that it names.
    pub fn stream(self) -> Option<&'a Statement> {
        self.statement(is_stream)
    }

    /// The statement of this kind that defines its name.
    pub fn statement(self, is_of_kind: impl Fn(&Statement) -> bool) -> Option<&'a Statement> {
        let has_name = |statement: &Statement| statement.name().map(|name| name.text.as_str()) == self.name();
        self.name()?;
        self.analysis.statements.iter().find(|statement| is_of_kind(statement) && has_name(statement))
    }

    /// The type of the field that it names, or of that part of a record.
    pub fn ty(self) -> Option<&'a Type> {
        let (name, before, after) = (self.name()?, self.fields_before(), self.fields_after());
        let places = match self.record() {
            Some(parts) => vec![parts],
            None if self.precedes(Token::Assign) => vec![after],
            None => vec![before, self.fields_of_other_input(), after],
        };
        places.into_iter().flatten().find(|field| field.name == name).map(|field| &field.ty)
    }

    /// After `a.b.`, the parts of that record.
    pub fn record(self) -> Option<&'a [Field]> {
        if !self.follows(Token::Dot) {
            return None;
        }
        let depth = self.earlier().step_by(2).take_while(|cursor| *cursor.token() == Token::Dot).count();
        match self.previous()?.previous().filter(|_| depth <= crate::data::MAX_NESTING).and_then(Cursor::ty) {
            Some(Type::Record(parts)) => Some(parts),
            _ => Some(&[]),
        }
    }
}

pub fn is_stream(statement: &Statement) -> bool {
    matches!(statement, Statement::Let(..) | Statement::Table { .. } | Statement::State(..))
}

pub fn is_callable(statement: &Statement) -> bool {
    matches!(statement, Statement::Function(_) | Statement::Aggregator(_))
}

/// The fields of a stream or a table, or those of the rows that are written to a state.
pub fn fields_of<'a>(analysis: &'a Analysis, statement: &Statement) -> &'a [Field] {
    let mut steps = analysis.statements.iter().filter_map(Statement::pipeline).flat_map(|pipeline| &pipeline.steps);
    let end = match (statement.pipeline(), statement.name()) {
        (Some(pipeline), _) => Some(pipeline.span().end),
        (None, Some(name)) => steps
            .find(|step| step.operator.written_state().is_some_and(|state| state.text == name.text))
            .map(|step| step.span.end),
        (None, None) => None,
    };
    end.and_then(|end| analysis.rows.get(&end)).map_or(&[], Vec::as_slice)
}
