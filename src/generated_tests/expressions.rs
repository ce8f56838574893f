//! Writes well-typed expressions over a stream's fields. Few of them fail, but many would without their guards.

use super::dice::Dice;
use super::kinds::Kind::{self, *};
use super::stream::{Field, Stream};

/// The ways to make each kind. A kind's name in angle brackets stands for any expression of it.
#[rustfmt::skip]
fn templates(kind: Kind) -> &'static [&'static str] {
    match kind {
        Bool => &[
            "(<Bool> and <Bool>)", "(<Bool> or <Bool>)", "(not <Bool>)", "(<Bool> and true)", "(<Bool> or true)",
            "(false and <Bool>)", "(<Int> in <Ints>)", "(<Text> not in <Texts>)", "contains(<Text>, <Text>)",
            "starts_with(<Text>, 'l')", "matches(<Text>, '^[a-z]')", "(<Int> % 2 == 0)",
        ],
        Int => &[
            "(<Int> % 3)", "(<Int> % 100 + <Int> % 100)", "(<Int> // 2)", "try(<Int> * <Int>)", "try(<Int> // <Int>)",
            "try(<Int> - <Int>)", "(<Int> * 0)", "(<Int> + 0)", "(<Int> + 1)", "abs(<Int> % 5 - 2)", "length(<Text>)",
            "length(<Ints>)", "<Ints>[<Int> % 3 - 1]", "<Record>.a", "try(int(<Float>))", "try(int(<Text>))",
            "int(<Bool>)", "month(<Date>)", "hour(<Timestamp>)", "mix(<Int>, <Int>)", "txid()", "partition_count()", "$two",
        ],
        Float => &[
            "(<Float> + <Float>)", "(<Float> * <Float>)", "(<Float> * 0)", "(<Float> + 0.0)", "(-<Float>)", "(<Int> / 4)",
            "try(<Float> / <Float>)", "float(<Int>)", "float(<Decimal>)", "sqrt(<Float>)", "round(<Float>)",
        ],
        Decimal => &["(<Decimal> + <Decimal>)", "(<Decimal> * (<Int> % 5))", "(<Decimal> - 0.5)", "decimal(<Int> % 9, 5, 1)"],
        Text => &[
            "(<Text> + <Text>)", "lower(<Text>)", "upper(<Text>)", "substring(<Text>, 0, <Int> % 15)", "string(<Int>)",
            "replace(<Text>, 'a', '1')", "extract(<Text>, '[a-z]+')", "join(<Texts>, ' ')", "<Texts>[0]", "<Record>.b",
            "string(<Date>)", "to_json(<Record>)",
        ],
        Date => &["date(<Timestamp>)", "truncate(<Date>, 'month')"],
        Timestamp => &["try(<Timestamp> + <Duration>)", "timestamp(<Date>)", "truncate(<Timestamp>, 1h)"],
        Duration => &["(<Timestamp> - <Timestamp>)", "(-<Duration>)", "(1h * (<Int> % 4))"],
        Ints => &["[<Int>, <Int>]", "range(<Int> % 4)", "(<Ints> + [<Int>])"],
        Texts => &["split(<Text>)", "[<Text>, <Text>]"],
        Record => &["{a: <Int>, b: <Text>}"],
    }
}

/// What the templates call, to stand at the start of each program.
pub const DEFINITIONS: &[(&str, &str)] =
    &[("$two", "param two = 2"), ("mix(", "fn mix(a, b) = a % 5 * (a % 5) + b % 3")];

const KINDS: [Kind; 11] = [Bool, Int, Float, Decimal, Text, Date, Timestamp, Duration, Ints, Texts, Record];
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

pub struct Expressions<'a> {
    pub dice: &'a Dice,
    pub stream: &'a mut Stream,
}

impl Expressions<'_> {
    pub fn of(&mut self, kind: Kind) -> String {
        let depth = self.dice.weighted(&[(3, 0), (5, 1), (3, 2), (1, 3)]);
        self.nested(kind, depth)
    }

    /// What a filter tests: mostly one field against a constant, which is what moves furthest.
    pub fn condition(&mut self) -> String {
        match self.dice.below(20) {
            0..=6 => self.field_test(),
            7..=8 => format!("{} and {}", self.condition(), self.condition()),
            9..=11 => format!("({} or {})", self.field_test(), self.condition()),
            12 => format!("(not {})", self.field_test()),
            13 => self.dice.pick(&["true", "(1 < 2)", "(2 < 1)", "(txid() != 2)", "(partition_count() > 1)"]).into(),
            14..=15 => format!("({} {} 2)", self.hazard(), self.dice.pick(&["!=", ">="])),
            16 => format!("({} != 1)", self.context()),
            _ => self.nested(Bool, 2),
        }
    }

    pub fn field(&self) -> Field {
        self.dice.pick(&self.stream.fields)
    }

    pub fn field_of(&self, kind: Kind) -> Option<Field> {
        self.dice.pick_any(self.stream.fields.iter().filter(|field| field.kind == kind)).cloned()
    }

    fn field_test(&self) -> String {
        let Field { name, kind, .. } = self.field();
        let literal = || kind.or_related(self.dice).literal(self.dice, 12);
        match self.dice.below(14) {
            0 => format!("({name} is null)"),
            1..=3 => format!("({name} is not null)"),
            4 => format!("({name} in [{}, {}, {}])", literal(), literal(), literal()),
            5 => format!("({name} not in [{}, null])", literal()),
            6 => format!("({} {} {name})", literal(), self.dice.pick(&COMPARISONS)),
            7 => format!("(({name} ?? {}) != {})", literal(), literal()),
            8 => format!("({name} != {})", literal()),
            9 => format!("({name} {} {})", self.dice.pick(&["<=", ">="]), literal()),
            _ => format!("({name} {} {})", self.dice.pick(&COMPARISONS), literal()),
        }
    }

    fn nested(&mut self, kind: Kind, depth: usize) -> String {
        let dice = self.dice;
        if dice.percent(30)
            && let Some((_, again)) = dice.pick_any(self.stream.recent.iter().filter(|(its, _)| *its == kind))
        {
            return again.clone();
        }
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(kind) };
        let text = match (dice.below(20), kind) {
            (0..=1, _) => self.fill(&format!("(if <Bool> then <{kind:?}> else <{kind:?}>)"), depth),
            (2, _) => self.fill(&format!("(if <Bool> then <{kind:?}> else null)"), depth),
            (3, _) => self.fill(&format!("(<{kind:?}> ?? <{kind:?}>)"), depth),
            (4, _) => self.fill(&format!("{}(<{kind:?}>, <{kind:?}>)", dice.pick(&["least", "greatest"])), depth),
            (5..=8, Int) => self.hazard(),
            (9, Int) => self.context().into(),
            (5..=11, Bool) => {
                let left = Kind::any(dice);
                let (left, right) = (self.nested(left, depth), self.nested(left.or_related(dice), depth));
                format!("({left} {} {right})", dice.pick(&COMPARISONS))
            }
            (12..=13, Bool) => self.field_test(),
            (5, Text) if self.stream.promise.zero_signs => self.fill("string(<Float>)", depth),
            _ => self.fill(dice.pick(templates(kind)), depth),
        };
        if text.len() < 150 {
            self.stream.recent.push((kind, text.clone()));
        }
        text
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let mut pieces = template.split('<');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('>').expect("a template has `<` only before a kind");
            let kind = KINDS.into_iter().find(|kind| format!("{kind:?}") == name).expect("a template names kinds");
            text += &self.nested(kind, depth);
            text += rest;
        }
        text
    }

    fn leaf(&self, kind: Kind) -> String {
        match self.field_of(kind) {
            Some(field) if self.dice.percent(85) => field.name,
            _ if self.dice.percent(6) => kind.null(),
            _ => kind.literal(self.dice, 4),
        }
    }

    fn context(&self) -> &'static str {
        if self.stream.promise.placement { "partition_index()" } else { "partition_count()" }
    }

    /// An int expression with a part that can fail. It nearly always has a guard, here or further up.
    fn hazard(&self) -> String {
        let hazards = |only_guarded: bool| {
            self.stream.fields.iter().filter(move |field| field.is_guarded || !only_guarded).filter_map(Field::hazard)
        };
        if let Some((hazard, _)) = self.dice.pick_any(hazards(true)).filter(|_| self.dice.percent(80)) {
            return hazard;
        }
        let constant = || ("(1 // 0)".into(), self.dice.pick(&["false", "(txid() < 0)"]).into());
        let (hazard, guard) =
            self.dice.pick_any(hazards(false)).filter(|_| self.dice.percent(85)).unwrap_or_else(constant);
        match self.dice.below(30) {
            0 => hazard,
            1..=6 => format!("(if {guard} then {hazard} else 0)"),
            7..=10 => format!("(if {guard} then {hazard} + {hazard} else null)"),
            11..=13 => format!("(if not ({guard} ?? false) then 1 else {hazard})"),
            14..=17 => format!("int({guard} and {hazard} > 1 and {hazard} < 60)"),
            18..=21 => format!("int(not {guard} or {hazard} > 20)"),
            22..=25 => format!("((if {guard} then null else 2) ?? {hazard})"),
            _ => format!("try({hazard})"),
        }
    }
}
