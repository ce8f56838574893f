//! Writes well-typed expressions over a stream's fields. Few of them fail, but many would without their guards.

use super::kinds::Kind::{self, *};
use super::random::Random;
use super::stream::{Field, Stream};

/// The ways to make each kind. A kind's name in angle brackets stands for any expression of it.
#[rustfmt::skip]
fn templates(kind: Kind) -> &'static [&'static str] {
    match kind {
        Bool => &[
            "(<Bool> and <Bool>)", "(<Bool> or <Bool>)", "(not <Bool>)", "(<Bool> and true)", "(<Bool> or true)",
            "(false and <Bool>)", "(<Int> in <Ints>)", "(<Text> not in <Texts>)", "contains(<Text>, <Text>)",
            "starts_with(<Text>, 'l')", "matches(<Text>, '^[a-z]')", "(<Int> % 2 == 0)", "is_nan(<Float>)",
            "ip_in('10.0.0.' + <Text>, '10.0.0.0/28')", "(now() == <Timestamp>)",
        ],
        Int => &[
            "(<Int> % 3)", "(<Int> % 100 + <Int> % 100)", "(<Int> // 2)", "try(<Int> * <Int>)", "try(<Int> // <Int>)",
            "try(<Int> - <Int>)", "(<Int> * 0)", "(<Int> + 0)", "(<Int> + 1)", "abs(<Int> % 5 - 2)", "length(<Text>)",
            "length(<Ints>)", "<Ints>[<Int> % 3 - 1]", "<Record>.a", "try(int(<Float>))", "try(int(<Text>))",
            "int(<Bool>)", "month(<Date>)", "hour(<Timestamp>)", "mix(<Int>, <Int>)", "txid()", "partition_count()", "$two",
            "sign(<Float>)", "byte_length(<Text>)", "index_of(<Text>, <Text>)", "index_of(<Ints>, <Int>)", "hash(<Record>)",
            "hash(<Float>)", "try(list_sum(<Ints>))", "list_min(<Ints>)", "list_max(<Ints>)", "week(<Date>)",
            "quarter(<Timestamp>)", "day_of_year(<Date>)", "hour(<Timestamp>, zone: if <Bool> then 'UTC' else 'Asia/Tokyo')",
        ],
        Float => &[
            "(<Float> + <Float>)", "(<Float> * <Float>)", "(<Float> * 0)", "(<Float> + 0.0)", "(-<Float>)", "(<Int> / 4)",
            "try(<Float> / <Float>)", "float(<Int>)", "float(<Decimal>)", "sqrt(<Float>)", "round(<Float>)",
            "log2(<Float>)", "log10(<Int>)", "cos(<Float>)", "atan2(<Int>, <Int>)", "degrees(<Float> * pi())",
        ],
        Decimal => &["(<Decimal> + <Decimal>)", "(<Decimal> * (<Int> % 5))", "(<Decimal> - 0.5)", "decimal(<Int> % 9, 5, 1)"],
        Text => &[
            "(<Text> + <Text>)", "lower(<Text>)", "upper(<Text>)", "substring(<Text>, 0, <Int> % 15)", "string(<Int>)",
            "replace(<Text>, 'a', '1')", "extract(<Text>, '[a-z]+')", "join(<Texts>, ' ')", "<Texts>[0]", "<Record>.b",
            "string(<Date>)", "to_json(<Record>)", "ltrim(<Text>)", "rtrim(<Text>)", "reverse(<Text>)", "md5(<Text>)",
            "lpad(<Text>, <Int> % 15, 'xy')", "rpad(<Text>, 3, ' ')", "repeat(<Text>, <Int> % 3)", "url_decode(<Text>)",
            "url_host('//' + <Text>)", "url_path('/' + <Text>)", "url_param('/?a=' + <Text>, 'a')",
            "ip_subnet('10.1.2.3', <Int>)", "json_get(to_json(<Record>), 'b')", "list_max(<Texts>)",
        ],
        Date => &[
            "date(<Timestamp>)", "truncate(<Date>, 'month')", "try(add_months(<Date>, <Int> % 3 - 2))",
            "try(make_date(2024, <Int>, <Int>))",
        ],
        Timestamp => &[
            "try(<Timestamp> + <Duration>)", "timestamp(<Date>)", "truncate(<Timestamp>, 1h)",
            "try(add_days(<Timestamp>, <Int> % 3 - 2, zone: 'Europe/Paris'))", "try(make_timestamp(2024, 2, 29, <Int>, 0, 0))",
        ],
        Duration => &["(<Timestamp> - <Timestamp>)", "(-<Duration>)", "(1h * (<Int> % 4))"],
        Ints => &[
            "[<Int>, <Int>]", "range(<Int> % 4)", "(<Ints> + [<Int>])", "sorted(<Ints>)", "unique(<Ints>)", "reverse(<Ints>)",
            "slice(<Ints>, <Int>, <Int>)", "[v_ % 5 + <Int> % 5 for v_ in <Ints>]", "[<Int> for v_ in <Ints> if <Bool>]",
            "[60 // v_ for v_ in <Ints> if v_ != 0]", "flatten([[w_ for w_ in <Ints> if w_ != v_] for v_ in slice(<Ints>, 0, 2)])",
        ],
        Texts => &["split(<Text>)", "[<Text>, <Text>]", "sorted(<Texts>)", "[v_ + <Text> for v_ in <Texts>]"],
        Record => &["{a: <Int>, b: <Text>}"],
    }
}

/// What the templates call, to stand at the start of each program.
pub const DEFINITIONS: &[(&str, &str)] =
    &[("$two", "param two = 2"), ("mix(", "fn mix(a, b) = a % 5 * (a % 5) + b % 3")];

const KINDS: [Kind; 11] = [Bool, Int, Float, Decimal, Text, Date, Timestamp, Duration, Ints, Texts, Record];
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

pub struct Expressions<'a> {
    pub random: &'a Random,
    pub stream: &'a mut Stream,
}

impl Expressions<'_> {
    pub fn of(&mut self, kind: Kind) -> String {
        let depth = self.random.weighted(&[(3, 0), (5, 1), (3, 2), (1, 3)]);
        self.nested(kind, depth)
    }

    /// What a filter tests: mostly one field against a constant, which is what moves furthest.
    pub fn condition(&mut self) -> String {
        match self.random.below(20) {
            0..=6 => self.field_test(),
            7..=8 => format!("{} and {}", self.condition(), self.condition()),
            9..=11 => format!("({} or {})", self.field_test(), self.condition()),
            12 => format!("(not {})", self.field_test()),
            13 => self.random.pick(&["true", "(1 < 2)", "(2 < 1)", "(txid() != 2)", "(partition_count() > 1)"]).into(),
            14..=15 => format!("({} {} 2)", self.fallible_expr(), self.random.pick(&["!=", ">="])),
            16 => format!("({} != 1)", self.context()),
            _ => self.nested(Bool, 2),
        }
    }

    pub fn field(&self) -> Field {
        self.random.pick(&self.stream.fields)
    }

    pub fn field_of(&self, kind: Kind) -> Option<Field> {
        self.random.pick_any(self.stream.fields.iter().filter(|field| field.kind == kind)).cloned()
    }

    fn field_test(&self) -> String {
        let Field { name, kind, .. } = self.field();
        let literal = || kind.or_related(self.random).literal(self.random, 12);
        match self.random.below(14) {
            0 => format!("({name} is null)"),
            1..=3 => format!("({name} is not null)"),
            4 => format!("({name} in [{}, {}, {}])", literal(), literal(), literal()),
            5 => format!("({name} not in [{}, null])", literal()),
            6 => format!("({} {} {name})", literal(), self.random.pick(&COMPARISONS)),
            7 => format!("(({name} ?? {}) != {})", literal(), literal()),
            8 => format!("({name} != {})", literal()),
            9 => format!("({name} {} {})", self.random.pick(&["<=", ">="]), literal()),
            _ => format!("({name} {} {})", self.random.pick(&COMPARISONS), literal()),
        }
    }

    fn nested(&mut self, kind: Kind, depth: usize) -> String {
        let random = self.random;
        if random.percent(30)
            && let Some((_, again)) = random.pick_any(self.stream.recent.iter().filter(|(own, _)| *own == kind))
        {
            return again.clone();
        }
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(kind) };
        let text = match (random.below(20), kind) {
            (0..=1, _) => self.fill(&format!("(if <Bool> then <{kind:?}> else <{kind:?}>)"), depth),
            (2, _) => self.fill(&format!("(if <Bool> then <{kind:?}> else null)"), depth),
            (3, _) => self.fill(&format!("(<{kind:?}> ?? <{kind:?}>)"), depth),
            (4, _) => self.fill(&format!("{}(<{kind:?}>, <{kind:?}>)", random.pick(&["least", "greatest"])), depth),
            (5..=8, Int) => self.fallible_expr(),
            (9, Int) => self.context().into(),
            (5..=11, Bool) => {
                let left = Kind::any(random);
                let (left, right) = (self.nested(left, depth), self.nested(left.or_related(random), depth));
                format!("({left} {} {right})", random.pick(&COMPARISONS))
            }
            (12..=13, Bool) => self.field_test(),
            (5, Text) if self.stream.guarantees.zero_signs => self.fill("string(<Float>)", depth),
            _ => self.fill(random.pick(templates(kind)), depth),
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
            Some(field) if self.random.percent(85) => field.name,
            _ if self.random.percent(6) => kind.null(),
            _ => kind.literal(self.random, 4),
        }
    }

    fn context(&self) -> &'static str {
        if self.stream.guarantees.placement { "partition_index()" } else { "partition_count()" }
    }

    /// An int expression with a part that can fail. It nearly always has a guard, here or further up.
    fn fallible_expr(&self) -> String {
        let candidates = |only_guarded: bool| {
            self.stream
                .fields
                .iter()
                .filter(move |field| field.is_guarded || !only_guarded)
                .filter_map(Field::fallible_expr)
        };
        if let Some((fallible, _)) = self.random.pick_any(candidates(true))
            && self.random.percent(80)
        {
            return fallible;
        }
        let (fallible, guard) = match self.random.pick_any(candidates(false)) {
            Some(of_field) if self.random.percent(85) => of_field,
            _ => ("(1 // 0)".into(), self.random.pick(&["false", "(txid() < 0)"]).into()),
        };
        match self.random.below(30) {
            0 => fallible,
            1..=6 => format!("(if {guard} then {fallible} else 0)"),
            7..=10 => format!("(if {guard} then {fallible} + {fallible} else null)"),
            11..=13 => format!("(if not ({guard} ?? false) then 1 else {fallible})"),
            14..=17 => format!("int({guard} and {fallible} > 1 and {fallible} < 60)"),
            18..=21 => format!("int(not {guard} or {fallible} > 20)"),
            22..=25 => format!("((if {guard} then null else 2) ?? {fallible})"),
            _ => format!("try({fallible})"),
        }
    }
}
