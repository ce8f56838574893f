//! The list of functions, with the argument types that each one's kernel takes.

use std::sync::Arc;

use super::Foreign;

/// An IANA time zone's name. `None` is UTC.
pub type Zone = Option<Arc<str>>;

/// The binder has widened the arguments to the types given here. `T` is any one type, and a time is a date or a
/// timestamp. Unless it is said otherwise, a null argument gives null.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// Two ints, two floats, or two decimals of any scales. `Add` and `Subtract` also take timestamps and durations.
    /// `Multiply` also takes (duration, int) in either order. `Divide` takes two floats or two durations, and
    /// `FloorDivide` and `Modulo` two ints.
    Arithmetic(Arithmetic),
    /// A number or a duration.
    Negate,
    /// Two strings, or two lists of one type.
    Concat,
    /// (T, T), or two decimals of any scales. Inside lists and records nulls are equal, and greater than values.
    Compare(Comparison),
    Not,
    /// (T), never null.
    IsNull,
    /// (T, [T]).
    In,
    /// Any number of T. Never null.
    MakeList,
    /// One argument for each field of the result. Never null.
    MakeRecord,
    /// (record): the field at this position.
    RecordField(usize),
    /// ([T], int).
    Index,
    /// (T) to a result type that `Type::common` could have given.
    Widen,

    /// `int`, `float`, `decimal`, `bool` or `string`, as the result type says. The first three take a number, bool
    /// or string; `bool` takes an int or a string; `string` takes anything.
    Convert,
    /// (time), (string) or (string, format).
    ToDate(Zone),
    /// (time), (string) or (string, format).
    ToTimestamp(Zone),
    /// (string) to the result type.
    ParseJson,
    ToJson,

    Lower,
    Upper,
    Trim,
    /// A string or a list.
    Length,
    /// (string, int) or (string, int, int).
    Substring,
    /// (string, string) or ([T], T).
    Contains,
    StartsWith,
    EndsWith,
    Replace,
    /// (string) or (string, string).
    Split,
    /// ([string], string).
    Join,

    Matches,
    Extract,
    ExtractAll,
    /// The only one whose regex is always a constant.
    Captures,
    ReplaceAll,

    /// A number or a duration.
    Abs,
    /// (number) or (number, int).
    Round,
    Floor,
    Ceil,
    Sqrt,
    Ln,
    Exp,
    Pow,
    /// One or more T. Skips nulls.
    Least,
    /// One or more T. Skips nulls.
    Greatest,
    /// (int, int).
    Range,

    /// (time).
    TimePart(TimePart, Zone),
    /// (time, duration).
    Truncate(Zone),
    /// (time).
    TruncateTo(CalendarUnit, Zone),
    /// (time, format).
    FormatTime(Zone),
    /// (number).
    FromUnix,
    /// (timestamp).
    ToUnix,

    /// The types that it was registered with.
    Foreign(Foreign),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The one that holds with the sides exchanged.
    pub fn flipped(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            Comparison::Equal | Comparison::NotEqual => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimePart {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
    Weekday,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CalendarUnit {
    Week,
    Month,
    Quarter,
    Year,
}
