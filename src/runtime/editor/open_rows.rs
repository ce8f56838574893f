//! Finds where rows are **open**: where they may have more fields than are known, since their source was not sampled.

use foldhash::HashSet;

use crate::support::diagnostic::Span;
use crate::syntax::ast::{Join, JoinInput, Operator, Pipeline, Statement};

/// The steps that are given open rows.
pub fn steps_on_open_rows(statements: &[Statement], unsampled: &[Span]) -> Vec<Span> {
    let mut search = Search { unsampled, open_names: HashSet::default(), steps: Vec::new() };
    // A state may be read before the statement that writes it.
    for _ in 0..2 {
        search.steps.clear();
        for statement in statements {
            if statement.pipeline().is_some_and(|pipeline| search.ends_open(pipeline)) {
                search.open_names.extend(statement.name().map(|name| name.text.as_str()));
            }
        }
    }
    search.steps
}

struct Search<'a> {
    unsampled: &'a [Span],
    /// Of streams, tables and states.
    open_names: HashSet<&'a str>,
    steps: Vec<Span>,
}

impl<'a> Search<'a> {
    fn ends_open(&mut self, Pipeline { source, steps }: &'a Pipeline) -> bool {
        let names_open_stream = source.arguments.is_none() && self.open_names.contains(source.name.text.as_str());
        let mut is_open = names_open_stream || self.unsampled.contains(&source.span);
        for step in steps {
            is_open |= step.operator.names_read().iter().any(|name| self.open_names.contains(name.text.as_str()));
            if let Operator::Join(Join { other: JoinInput::Inline(other), .. }) = &step.operator {
                is_open |= self.ends_open(other);
            }
            if is_open {
                self.steps.push(step.span);
            }
            is_open &= !names_all_fields(&step.operator);
            if is_open {
                self.open_names.extend(step.operator.written_state().map(|state| state.text.as_str()));
            }
        }
        is_open
    }
}

fn names_all_fields(operator: &Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        Map(_) | FlatMap(..) | Project(_) | Aggregate(_) | PartitionAggregate(_) | PersistentAggregate(..)
    )
}
