//! Random chains of filters and computations on numbers. In large morsels they run as block programs, and in small ones they
//! do not. Both must give the same rows, to the last bit, or both must fail.

use super::random::Random;
use super::{rows_in_morsels_of, setting};
use crate::data::Value;
use crate::eval::{BLOCK_ROWS, BlockCompiler, EvalContext, Evaluator};
use crate::plan::{Op, positions, source::SourceKind};
use crate::runtime::{Program, parse};

const ROWS: usize = 2 * BLOCK_ROWS + 44;

/// The fields so far, by type.
struct Chain<'a> {
    random: &'a Random,
    ints: Vec<String>,
    floats: Vec<String>,
    decimals: Vec<String>,
}

impl Chain<'_> {
    fn new(random: &Random) -> Chain<'_> {
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        Chain { random, ints: names(&["a", "b"]), floats: names(&["x"]), decimals: names(&["d", "e"]) }
    }

    fn int(&self, depth: usize) -> String {
        let (random, part) = (self.random, || self.int(depth - 1));
        match if depth == 0 { random.below(3) } else { 3 + random.below(6) } {
            0 => random.pick(&["0", "1", "-7", "1000", "2147483648"]).to_owned(),
            1 | 2 => random.pick(&self.ints),
            3..=5 => format!("({} {} {})", part(), random.pick(&["+", "-", "*"]), self.int(0)),
            6 => format!("({} {} {})", part(), random.pick(&["//", "%"]), random.pick(&[1, 2, 7, 1 << 30, 3u64 << 31])),
            7 => format!("(-{})", random.pick(&self.ints)),
            _ => format!("(if {} then {} else {})", self.comparison(0), part(), part()),
        }
    }

    fn float(&self, depth: usize) -> String {
        let random = self.random;
        match if depth == 0 { 0 } else { random.below(6) } {
            0 => random.pick(&self.floats),
            5 => format!("(if {} then {} else -x)", self.comparison(0), self.float(depth - 1)),
            1 => format!("(-float({}))", self.decimal(depth - 1)),
            2 => format!("({} * 0.25)", self.int(depth - 1)),
            _ => format!("({} {} {})", self.float(depth - 1), random.pick(&["+", "-", "*", "/"]), self.float(0)),
        }
    }

    fn decimal(&self, depth: usize) -> String {
        let random = self.random;
        if depth == 0 {
            return random.pick(&self.decimals);
        }
        let other = random.pick(&[self.decimal(0), self.int(0), "1.5".to_owned()]);
        format!("({} {} {other})", self.decimal(depth - 1), random.pick(&["+", "-", "*"]))
    }

    fn comparison(&self, depth: usize) -> String {
        let (left, right) = match self.random.below(5) {
            0 => (self.float(depth), self.float(0)),
            1 => (self.decimal(depth), self.random.pick(&[self.decimal(0), self.int(0)])),
            2 => {
                let times =
                    [("day", "date('2024-01-15')"), ("at - timestamp('2024-01-12')", "-2d"), ("row // 128", "1")];
                let (left, right) = self.random.pick(&times);
                (left.to_owned(), right.to_owned())
            }
            _ => (self.int(depth), self.int(0)),
        };
        format!("{left} {} {right}", self.random.pick(&["<", "<=", ">", ">=", "!=", "!=", "=="]))
    }

    fn step(&mut self, number: usize) -> String {
        let (name, depth) = (format!("v{number}"), self.random.within(1..=2));
        let (value, names) = match self.random.below(6) {
            0 => return format!("filter {}", self.comparison(depth)),
            1 => {
                let joint = self.random.pick(&["and", "or", "or not"]);
                return format!("filter {} {joint} {}", self.comparison(1), self.comparison(0));
            }
            2 => (self.float(depth), &mut self.floats),
            3 => (self.decimal(depth), &mut self.decimals),
            _ => (self.int(depth), &mut self.ints),
        };
        names.push(name.clone());
        format!("each {name} = {value}")
    }
}

/// Ints lie at and near a power of two, since that is where a bound on their bits would be one too low.
fn source(random: &Random) -> String {
    let bits = [0; 3].map(|_| random.pick(&[3, 10, 10, 30, 31, 32, 51, 52, 62]));
    let int =
        |bits: u32| ((1i64 << bits) >> random.pick(&[0, 0, 1, 3])) * random.pick(&[1, -1]) - random.pick(&[0, 0, 1, 5]);
    let floats = ["0.1", "-2.5", "1e308", "float(\"NaN\")", random.pick(&["3.0", "3.0", "-0.0"])];
    let row = |number| {
        let ints = format!(
            "row: {number}, a: {}, b: {}, at: timestamp('2024-01-{}')",
            int(bits[0]),
            int(bits[1]),
            random.within(10..=20)
        );
        let decimals =
            format!("d: decimal(\"{}.25\", 30, 2), e: decimal(\"0.00{}\", 9, 3)", int(bits[2]), random.below(10));
        format!(
            "{{{ints}, x: {}, {decimals}, day: date(\"2024-01-{}\")}}",
            random.pick(&floats),
            random.within(10..=20)
        )
    };
    format!("from rows([{}])", (0..ROWS).map(row).collect::<Vec<_>>().join(", "))
}

fn compile(text: &str) -> Program {
    Program::compile(&parse(text, &[]).unwrap()).unwrap_or_else(|error| panic!("{text}\n{error:?}"))
}

#[test]
fn chains_of_arithmetic_give_the_same_rows_in_blocks() {
    let (first, count, mut with_rows) = (setting("TRQ_FIRST_SEED", 0), setting("TRQ_PROGRAMS", 60), 0);
    for seed in first..first + count {
        let random = Random::new(seed);
        let mut chain = Chain::new(&random);
        let mut steps: Vec<String> = (0..random.within(2..=7)).map(|number| chain.step(number)).collect();
        // A step that no chain can take leaves a mask for the next, and the last leaves values in between.
        steps.insert(random.below(steps.len()), "filter not ends_with(string(row), '3')".to_owned());
        if random.percent(20) {
            steps.insert(0, "each a = if string(row) == '200' then null else a".to_owned());
        }
        steps.push(format!(
            "project a, {}, {}, {}",
            chain.ints.last().unwrap(),
            chain.floats.last().unwrap(),
            chain.decimals.last().unwrap()
        ));
        let steps = steps.join(" | ");
        let program = compile(&format!("{} | {steps}", source(&random)));
        let [in_blocks, plain] = [ROWS, BLOCK_ROWS - 1].map(|rows| rows_in_morsels_of(&program, rows).ok());
        assert!(in_blocks == plain, "seed {seed}: {steps}");
        with_rows += u64::from(plain.is_some_and(|rows| !rows.is_empty()));
    }
    assert!(with_rows > count / 3, "{with_rows}");
}

#[test]
fn a_block_program_gives_what_the_evaluator_does_or_gives_up() {
    let (mut agreed, mut failed) = (0, 0);
    for seed in 0..30 {
        let random = Random::new(seed);
        let chain = Chain::new(&random);
        let value = |number| format!("v{number} = {}", random.pick(&[chain.int(2), chain.float(2), chain.decimal(2)]));
        let values: Vec<String> = (0..30).map(value).collect();
        let plan = compile(&format!("{} | each {}", source(&random), values.join(", "))).logical;
        let nodes = plan.upstream_first();
        let (Op::Scan(scan), Op::Each(assignments)) = (&plan[nodes[0]].op, &plan[nodes[1]].op) else { panic!() };
        let SourceKind::Literal(batches) = &scan.source.kind else { panic!("`rows` is a literal source") };
        let columns = |fields: &[_]| batches[0].select(&positions(&scan.offered, fields)).columns;
        for ((field, value), text) in assignments.iter().zip(&values) {
            let mut compiler = BlockCompiler::default();
            let Some(program) = compiler.assign(*field, value).and_then(|()| compiler.finish(&[*field])) else {
                continue;
            };
            let evaluator = Evaluator::new(value);
            let expected = evaluator.array(&columns(evaluator.inputs()), ROWS, EvalContext::default());
            failed += usize::from(expected.is_err());
            let Some(found) = program.run(&columns(&program.inputs), ROWS, None) else { continue };
            let expected = expected.unwrap_or_else(|_| panic!("seed {seed}: {text} must fail"));
            let values = |array| format!("{:?}", (0..ROWS).map(|row| Value::at(array, row)).collect::<Vec<_>>());
            assert!(values(&found.outputs[0]) == values(&expected), "seed {seed}: {text}");
            agreed += 1;
        }
    }
    assert!(agreed > 200 && failed > 20, "{agreed} {failed}");
}
