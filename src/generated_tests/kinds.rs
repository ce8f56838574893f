//! The types that generated programs use, and their literals.

use super::random::Random;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int,
    Float,
    /// Of any precision and scale.
    Decimal,
    Text,
    Date,
    Timestamp,
    Duration,
    Ints,
    Texts,
    /// `{a: int, b: string}`
    Record,
}

use Kind::*;

impl Kind {
    pub fn any(random: &Random) -> Kind {
        let common = [(12, Int), (6, Text), (5, Float), (2, Bool), (2, Decimal), (2, Ints)];
        let rare = [Date, Timestamp, Duration, Texts, Record].map(|kind| (1, kind));
        random.weighted(&[&common[..], &rare].concat())
    }

    /// The wider of two kinds, if one converts to the other.
    pub fn common(self, other: Kind) -> Option<Kind> {
        let chains: [&[Kind]; 3] = [&[self], &[Float, Decimal, Int], &[Timestamp, Date]];
        let chain = chains.into_iter().find(|chain| chain.contains(&self) && chain.contains(&other))?;
        chain.iter().copied().find(|&wider| wider == self || wider == other)
    }

    /// Mostly itself, and otherwise one that has a common type with it.
    pub fn or_related(self, random: &Random) -> Kind {
        let other = random.pick(&[Int, Float, Decimal, Date, Timestamp]);
        if self.common(other).is_some() && random.percent(40) { other } else { self }
    }

    /// Few values, so that groups and joins have matches. Sums of the floats are exact in any order.
    fn plain(self) -> &'static [&'static str] {
        match self {
            Bool => &["true", "false"],
            Int => &["0", "1", "2", "3", "(-1)", "7"],
            Float => &["0.0", "(-0.0)", "1.0", "0.25", "(-1.5)", "2.0", "float('NaN')"],
            Decimal => &["decimal(0, 9, 2)", "decimal(1, 9, 2)", "decimal('0.25', 9, 2)", "decimal('-1.5', 9, 2)"],
            Text => &["''", "'a'", "'1'", "'20'", "'A b'", "'longer than twelve bytes'"],
            Date => &["date('2024-02-29')", "date('2024-03-01')", "date('1969-12-31')"],
            Timestamp => &["timestamp('2024-02-29')", "timestamp('2024-02-29T12:30:00.5Z')", "from_unix(-1)"],
            Duration => &["0s", "250ms", "1d", "(-2h)"],
            Ints => &["range(0)", "[0]", "[1, 2]", "[2, null, 2]"],
            Texts => &["split('')", "['']", "['a', '1']", "['a', null]"],
            Record => &["{a: 0, b: ''}", "{a: 1, b: 'a'}", "{a: 1, b: '1'}", "{a: [1][1], b: 'a'}"],
        }
    }

    fn extreme(self) -> &'static [&'static str] {
        match self {
            Int => &["9223372036854775807", "(-9223372036854775807 - 1)", "9007199254740993", "4294967296"],
            Float => &["float('inf')", "float('-inf')", "(-float('NaN'))"],
            Decimal => &["decimal('9999999.99', 9, 2)", "decimal('-0.001', 20, 3)"],
            Text => &[
                "'longer than twelve bytes too'",
                "'twelve bytes'",
                r"'İß \u{10ffff}\u{0}'",
                "'Parquet cuts its statistics short when a string has more than sixty-four bytes: é'",
                "'Parquet cuts its statistics short when a string has more than sixty-four bytes: z'",
            ],
            Date => &["date('9999-12-30')", "date('0001-01-01')"],
            _ => self.plain(),
        }
    }

    pub fn literal(self, random: &Random, extreme_percent: usize) -> String {
        random.pick(if random.percent(extreme_percent) { self.extreme() } else { self.plain() }).into()
    }

    /// A bare `null` would have no type.
    pub fn null(self) -> String {
        format!("(if false then {} else null)", self.plain()[0])
    }
}
