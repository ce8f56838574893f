//! Finds the fields that a program uses, from its syntax tree alone, for when it does not compile and so has no plan.
//!
//! In `from csv("a") | each b = c + 1 | filter d == "e"`, those are `c` and `d`. The name `b` is defined, not used, and
//! `a` and `e` are strings.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::syntax::ast::{Aggregates, Expr, ExprKind, Item, Name, Operator, SortKey, Statement};

#[derive(Default)]
pub struct FieldUses {
    /// In lower case, since a name may refer to a field that differs from it in letter case.
    names: HashSet<String>,
    /// As they are written, with the names after a dot too.
    pub spellings: BTreeSet<String>,
    /// Whether some operator needs the fields that it does not name to be of certain types, as `merge` does.
    pub constrains_whole_rows: bool,
}

impl FieldUses {
    /// The bodies of functions and aggregators are passed over, since they see only their parameters.
    pub fn of(statements: &[Statement]) -> FieldUses {
        let mut uses = FieldUses::default();
        for statement in statements {
            if let Statement::Table { keys, .. } = statement {
                uses.add_names(keys);
            }
            if let Some(pipeline) = statement.pipeline() {
                for operator in pipeline.all_operators() {
                    uses.add_operator(operator);
                }
            }
        }
        uses
    }

    /// Whether some expression or operator refers to a field of this name, in any stream.
    pub fn has_name(&self, field: &str) -> bool {
        self.names.contains(&field.to_lowercase())
    }

    fn add_operator(&mut self, operator: &Operator) {
        match operator {
            Operator::Each(items) | Operator::Map(items) | Operator::GroupBy(items) => self.add_items(items),
            Operator::EachIn(_, expr)
            | Operator::FlatMap(_, expr)
            | Operator::Filter(expr)
            | Operator::Partition(expr)
            | Operator::Window(expr) => self.add_exprs([expr]),
            Operator::PartitionBy(keys) | Operator::StateQuery(_, keys) | Operator::Dedupe { keys, .. } => {
                self.add_exprs(keys)
            }
            Operator::EventTime { time, options } => {
                self.add_exprs(options.iter().map(|(_, value)| value).chain([time]))
            }
            Operator::Project(names) | Operator::Drop(names) | Operator::Unpivot { fields: names, .. } => {
                self.add_names(names)
            }
            Operator::Rename(pairs) => self.add_names(pairs.iter().map(|(_new, old)| old)),
            Operator::Join(join) => {
                self.add_names(join.keys.iter().flat_map(|(own, other)| [own, other]));
                self.add_exprs(&join.condition);
                // With a prefix, later steps use the other stream's fields under names that it does not have.
                self.constrains_whole_rows |= join.options.iter().any(|(option, _)| option.text == "prefix");
            }
            Operator::Annotate { items, .. } => self.add_items(items),
            Operator::Running { items, order, .. } => {
                self.add_items(items);
                self.add_exprs(order.iter().map(|key| &key.value));
            }
            Operator::MinBy(keys) | Operator::MaxBy(keys) | Operator::Sort(keys) | Operator::Take(_, keys) => {
                self.add_exprs(keys.iter().map(|SortKey { value, .. }| value));
            }
            Operator::Aggregate(aggregates)
            | Operator::PartitionAggregate(aggregates)
            | Operator::PersistentAggregate(aggregates, _) => match aggregates {
                Aggregates::Items(items) => self.add_items(items),
                Aggregates::Emitted(_, call) => self.add_exprs([call]),
            },
            // The other fields must have the types of the state's values.
            Operator::PartitionPersist { keys, options, .. } => {
                self.add_items(keys);
                self.add_exprs(options.iter().map(|(_, value)| value));
                self.constrains_whole_rows = true;
            }
            Operator::Merge(_) => self.constrains_whole_rows = true,
            // Kafka's `key:` is a field.
            Operator::Into(sink) => self.add_exprs(sink.arguments.iter().flat_map(|arguments| arguments.values())),
            Operator::Peek(_)
            | Operator::ParallelismHint(_)
            | Operator::Skip(_)
            | Operator::Shuffle
            | Operator::Broadcast
            | Operator::Global
            | Operator::BatchGlobal
            | Operator::Distinct => {}
        }
    }

    fn add_names<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        names.into_iter().for_each(|name| self.add_name(&name.text));
    }

    fn add_name(&mut self, name: &str) {
        self.names.insert(name.to_lowercase());
        self.spellings.insert(name.to_owned());
    }

    fn add_items(&mut self, items: &[Item]) {
        self.add_exprs(items.iter().map(|item| &item.value));
    }

    fn add_exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        let mut pending: Vec<&Expr> = exprs.into_iter().collect();
        for (name, _) in pending.iter().flat_map(|expr| expr.free_names()) {
            self.add_name(name);
        }
        while let Some(expr) = pending.pop() {
            if let ExprKind::Field(_, name) = &expr.kind {
                self.spellings.insert(name.text.clone());
            }
            pending.extend(expr.kind.children());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FieldUses;

    #[test]
    fn only_references_to_fields_count() {
        for (text, expected) in [
            (r#"from csv("a") | each b = c + 1 | filter D == "e" # f"#, "c d"),
            ("param p; fn f(x) = x; from s | map y = f({k: a}.k), z = b[$p]", "a b"),
            ("from s | map y = [x + a for x in b if x > c], z = [d for d in d]", "a b c d"),
            ("from s | each x in a | flat_map y in b | project c | drop d | rename z = e", "a b c d e"),
            ("from s | min_by a | sort b desc | take 1 by c | partition_by d | partition e", "a b c d e"),
            ("from s | group_by k = a | window tumbling(1m, time: b) | aggregate x in f(c)", "a b c"),
            ("table t by a = from s; query q() = from t | join u on b == c | state_query t by d", "a b c d"),
            ("from s | partition_persist t by a | into kafka('h', 't', key: b)", "a b"),
        ] {
            let mut names = Vec::from_iter(FieldUses::of(&crate::syntax::parse(text).unwrap()).names);
            names.sort();
            assert_eq!(names.join(" "), expected, "{text}");
        }
    }
}
