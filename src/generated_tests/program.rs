//! Writes a whole program: its `let` streams, its pipelines and their sinks.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::expressions::{self, Expressions};
use super::kinds::Kind;
use super::random::Random;
use super::sources::ParquetFile;
use super::stream::{Field, Guarantees, Stream};
use super::{aggregates, analytic, combine, local, near_misses, repartitions, states};

/// Streams that are written for a join or a merge nest no deeper than this.
const MAX_DEPTH: usize = 2;

pub struct GeneratedProgram {
    pub text: String,
    pub files: Vec<ParquetFile>,
    /// For the path of each sink, and the label of each `peek`.
    pub guarantees_by_output: BTreeMap<String, Guarantees>,
}

pub struct Generator<'a> {
    pub random: &'a Random,
    /// Without hints every stage has one partition, so no placement is left open.
    pub has_hints: bool,
    pub is_batched: bool,
    pub files: Vec<ParquetFile>,
    named: Vec<(String, Stream)>,
    pub statements: Vec<String>,
    guarantees_by_output: BTreeMap<String, Guarantees>,
    names: Cell<usize>,
    depth: usize,
}

/// Appends an operator or a few, or nothing if their result would be left open.
pub type Step = fn(&mut Generator, &mut Stream);

const STEPS: &[(usize, Step)] = &[
    (20, local::filter),
    (6, local::guard),
    (14, local::each),
    (4, local::map),
    (5, local::choose_fields),
    (3, local::rename),
    (4, local::expand),
    (3, local::peek),
    (14, repartitions::repartition),
    (4, repartitions::hint),
    (6, repartitions::sort),
    (7, repartitions::take),
    (3, repartitions::distinct),
    (3, repartitions::extreme_row),
    (5, aggregates::top_of_groups),
    (12, aggregates::aggregate),
    (5, aggregates::partition_aggregate),
    (4, states::store_and_look_up),
    (5, aggregates::window),
    (5, combine::share),
    (5, combine::merge),
    (7, combine::join),
    (7, combine::join_with_condition),
    (4, analytic::annotate),
    (8, analytic::running),
    (2, repartitions::skip),
    (2, local::unpivot),
];

pub fn generate(random: &Random) -> GeneratedProgram {
    let mut generator = Generator::new(random);
    for _ in 0..random.weighted(&[(6, 1), (3, 2), (1, 3)]) {
        let stream = generator.pipeline(generator.is_batched, random.within(1..=7));
        generator.output(stream);
    }
    if random.percent(60) {
        let mut stream = near_misses::start(&mut generator);
        generator.extend(&mut stream, random.weighted(&[(3, 0), (1, 1), (1, 2)]));
        generator.output(stream);
    }
    if random.percent(25) {
        let stream = near_misses::start_with_shared_work(&mut generator);
        generator.output(stream);
    }
    generator.finish()
}

/// A program of one pipeline, which starts with several joins.
pub fn generate_joins(random: &Random) -> GeneratedProgram {
    let mut generator = Generator::new(random);
    let stream = near_misses::start_with_joins(&mut generator);
    generator.output(stream);
    generator.finish()
}

impl<'a> Generator<'a> {
    fn new(random: &'a Random) -> Generator<'a> {
        Generator {
            random,
            has_hints: random.percent(88),
            is_batched: random.percent(35),
            files: Vec::new(),
            named: Vec::new(),
            statements: Vec::new(),
            guarantees_by_output: BTreeMap::new(),
            names: Cell::new(0),
            depth: 0,
        }
    }

    fn finish(self) -> GeneratedProgram {
        let body = self.statements.join(";\n");
        let definitions = expressions::DEFINITIONS.iter().chain(aggregates::DEFINITIONS);
        let used =
            definitions.filter(|(call, _)| body.contains(call)).map(|(_, definition)| format!("{definition};\n"));
        GeneratedProgram {
            text: used.collect::<String>() + &body,
            files: self.files,
            guarantees_by_output: self.guarantees_by_output,
        }
    }

    pub fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.names.replace(self.names.get() + 1))
    }

    pub fn field(&self, kind: Kind) -> Field {
        Field { name: self.name("f"), kind, sums_exactly: false, is_guarded: false }
    }

    /// A writer of expressions over the stream's fields.
    pub fn over<'s>(&'s self, stream: &'s mut Stream) -> Expressions<'s> {
        Expressions { random: self.random, stream }
    }

    /// A name under which the stream's rows, as they now are, will be compared.
    pub fn observe(&mut self, prefix: &str, stream: &Stream) -> String {
        let name = self.name(prefix);
        self.guarantees_by_output.insert(name.clone(), stream.guarantees);
        name
    }

    /// Ends the pipeline as a `let`, and goes on as one of its readers.
    pub fn define(&mut self, stream: &mut Stream) -> String {
        let name = self.name("s");
        self.statements.push(format!("let {name} = {}", stream.text));
        stream.text = format!("from {name}");
        self.named.push((name.clone(), stream.clone()));
        name
    }

    pub fn add_statement(&mut self, statement: String) {
        self.statements.push(statement);
    }

    /// Declares a state in memory, and gives its name.
    pub fn state(&mut self) -> String {
        let name = self.name("m");
        self.add_statement(format!("state {name} = memory()"));
        name
    }

    /// A second input for a join or a merge.
    pub fn side(&mut self, is_batched: bool) -> Option<Stream> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let side = self.pipeline(is_batched, self.random.within(0..=2));
        self.depth -= 1;
        Some(side)
    }

    fn pipeline(&mut self, is_batched: bool, steps: usize) -> Stream {
        let named = self.random.pick_any(self.named.iter().filter(|(_, stream)| stream.is_batched == is_batched));
        let mut stream = match named {
            Some((_, stream)) if self.random.percent(60) => stream.clone(),
            _ => self.source(is_batched),
        };
        self.extend(&mut stream, steps);
        stream
    }

    fn extend(&mut self, stream: &mut Stream, steps: usize) {
        for _ in 0..steps {
            self.random.weighted(STEPS)(self, stream);
        }
    }

    fn output(&mut self, mut stream: Stream) {
        match self.random.below(20) {
            0 => aggregates::rounded_aggregate(self, &mut stream),
            1..=4 => local::choose_fields(self, &mut stream),
            5..=7 => local::show_placement(self, &mut stream),
            _ => {}
        }
        let sink = if self.random.percent(4) {
            "into discard()".into()
        } else {
            format!("into jsonl('{}')", self.observe("out", &stream))
        };
        stream.push(sink);
        self.statements.push(stream.text);
    }
}
