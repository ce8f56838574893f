//! Cuts a plan into streams, and gives each a name by which other lines can refer to it.
//!
//! A **stream** is a chain of operators. It ends where its rows meet others, in a join or a merge, or go to several
//! readers. It is named after the last `let` in it, and otherwise after what it starts with:
//!
//! | Starts with | Name |
//! | --- | --- |
//! | A scan | `orders.csv` |
//! | A join or a merge | `join_1`, `merge_1` |
//! | One reader of the shared stream `orders` | `orders (2)` |

use foldhash::{HashMap, HashSet};

use crate::data::quote_name;
use crate::plan::source::{Source, SourceKind};
use crate::plan::{NodeId, Op, Plan};

pub struct Stream {
    /// In the order that rows pass them. There is at least one.
    pub operators: Vec<NodeId>,
    /// No other stream of the plan has it.
    pub name: String,
    /// The name without the number that tells it from others.
    pub base_name: String,
}

impl Stream {
    pub fn first(&self) -> NodeId {
        self.operators[0]
    }

    pub fn last(&self) -> NodeId {
        self.operators[self.operators.len() - 1]
    }

    fn let_name<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        self.operators.iter().rev().find_map(|&id| plan.let_name(id))
    }
}

pub struct Streams {
    /// Each comes after those that it reads.
    pub all: Vec<Stream>,
    positions: HashMap<NodeId, usize>,
}

impl Streams {
    pub fn new(plan: &Plan) -> Streams {
        let mut streams = Streams { all: Vec::new(), positions: HashMap::default() };
        for id in plan.upstream_first() {
            let position = plan.own_input(id).map_or(streams.all.len(), |input| streams.positions[&input]);
            if position == streams.all.len() {
                streams.all.push(Stream { operators: Vec::new(), name: String::new(), base_name: String::new() });
            }
            streams.all[position].operators.push(id);
            streams.positions.insert(id, position);
        }
        streams.choose_base_names(plan);
        streams.number_names(plan);
        streams
    }

    /// The stream that an operator is in.
    pub fn of(&self, id: NodeId) -> &Stream {
        &self.all[self.positions[&id]]
    }

    pub fn name(&self, id: NodeId) -> &str {
        &self.of(id).name
    }

    fn choose_base_names(&mut self, plan: &Plan) {
        let (mut joins, mut merges) = (0, 0);
        for position in 0..self.all.len() {
            let stream = &self.all[position];
            let base_name = match (stream.let_name(plan), &plan[stream.first()].op) {
                (Some(name), _) => plan.secrets.hide(&quote_name(name)),
                (None, Op::Scan(scan)) => source_name(&scan.source, plan),
                (None, Op::Join(_)) => {
                    joins += 1;
                    format!("join_{joins}")
                }
                (None, Op::Merge(_)) => {
                    merges += 1;
                    format!("merge_{merges}")
                }
                (None, _) => self.of(plan.input(stream.first())).base_name.clone(),
            };
            self.all[position].base_name = base_name;
        }
    }

    /// A `let` keeps its name. Other streams are numbered as they stand in the program, which no rule changes.
    fn number_names(&mut self, plan: &Plan) {
        let mut streams: Vec<&mut Stream> = self.all.iter_mut().collect();
        streams.sort_by_cached_key(|stream| (stream.let_name(plan).is_none(), plan[stream.first()].span.start));
        let mut names = UniqueNames::default();
        for stream in streams {
            stream.name = names.take(&stream.base_name);
        }
    }
}

#[derive(Default)]
struct UniqueNames {
    taken: HashSet<String>,
    /// How often each base name has been tried.
    uses: HashMap<String, usize>,
}

impl UniqueNames {
    /// `orders`, then `orders (2)`, and so on.
    fn take(&mut self, base_name: &str) -> String {
        let uses = self.uses.entry(base_name.into()).or_default();
        loop {
            *uses += 1;
            let name = if *uses == 1 { base_name.into() } else { format!("{base_name} ({uses})") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// A short name for a source: a topic, the end of a path, or else its kind.
pub fn source_name(source: &Source, plan: &Plan) -> String {
    // Secrets are hidden first, since a piece of one would no longer be recognised.
    let label = plan.secrets.hide(&source.label);
    match (&source.kind, &label.split('"').collect::<Vec<_>>()[..]) {
        (SourceKind::Literal(_), _) => "rows".into(),
        (SourceKind::State(_), _) => label,
        (_, [.., path, ""]) if !matches!(*path, "" | "-") => end_of_path(path).into(),
        _ => label.split([' ', '(']).next().unwrap_or_default().into(),
    }
}

/// From the last part of a path that is no pattern.
fn end_of_path(path: &str) -> &str {
    let before_pattern = path.split(['*', '?', '[']).next().unwrap_or(path);
    let plain = match before_pattern.rsplit_once('/') {
        Some((folder, _)) if before_pattern.len() < path.len() => folder,
        _ => before_pattern.trim_end_matches('/'),
    };
    &path[plain.rfind('/').map_or(0, |slash| slash + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_known_by_its_end() {
        for (path, end) in [
            ("a.csv", "a.csv"),
            ("/data/2024/a.csv", "a.csv"),
            ("data/orders/", "orders/"),
            ("data/orders/*/part-*.csv", "orders/*/part-*.csv"),
            ("*.csv", "*.csv"),
            ("/", "/"),
        ] {
            assert_eq!(end_of_path(path), end);
        }
    }

    #[test]
    fn no_name_is_given_twice() {
        let mut names = UniqueNames::default();
        assert_eq!(["a (2)", "a", "a", "a"].map(|name| names.take(name)), ["a (2)", "a", "a (3)", "a (4)"]);
    }
}
