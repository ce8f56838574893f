//! What the values of a column show: the types that hold them, and the spellings that they fit.

use std::ops::Range;

use super::dates::{Order, Readings};
use super::dialect::Dialect;
use super::numbers::{fits_float, lossless_float, lossless_int, lossless_timestamp, short_float, short_int};
use super::spelling::{Mark, Spelling};
use crate::compute::functions::has_short_year;
use crate::compute::parse::{parse_bool, parse_date, parse_float};
use crate::data::{Field, Type};

#[derive(Clone, Debug)]
pub struct Column {
    pub field: Field,
    pub typing: Typing,
}

/// Where a column's type came from, which decides what else fits it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Typing {
    /// From `schema:`. The user has said what the cells mean, so `007` is 7.
    Declared,
    /// From the sample, so a value fits only if nothing of it is lost. `""` and `"NA"` are text, unless the column's
    /// values are in quotes too.
    Inferred { has_quoted_values: bool },
    /// A string column in which the sample has `NA` and no text. Later text would show that `NA` was not null.
    OnlyNulls,
}

/// What the sample shows of one column of one file.
#[derive(Default)]
pub struct Evidence {
    /// Set if `schema:` makes it a number or a time, so that its spelling matters even after a cell of text.
    pub is_declared: bool,
    /// The common type of the cells that do not spell null, as numbers by each of [`Mark::BOTH`], and as times.
    pub types: [Option<Type>; 2],
    pub time: Option<Type>,
    pub marks: Votes,
    pub orders: Votes,
    /// Whether some number has plain spaces in it, as a telephone number might.
    pub has_spaced_number: bool,
    /// Whether some number could not be an IP address.
    pub has_non_address: bool,
    /// Whether some number has neither a point nor a comma, and whether one has both groups and a decimal comma.
    pub has_bare_number: bool,
    pub has_grouped_comma: bool,
    pub fractions: Fractions,
    /// A date that would fit `date_format:` if that had `%y` for `%Y`.
    pub short_year: Option<String>,
    pub signs: Signs,
}

/// The lengths of what follows the decimal commas of a column.
#[derive(Clone, Copy, Default)]
pub struct Fractions {
    shortest: Option<usize>,
    longest_with_last_zero: usize,
}

impl Fractions {
    fn of(digits: &str) -> Fractions {
        let longest_with_last_zero = if digits.ends_with('0') { digits.len() } else { 0 };
        Fractions { shortest: Some(digits.len()), longest_with_last_zero }
    }

    fn add(&mut self, other: Fractions) {
        self.shortest = self.shortest.into_iter().chain(other.shortest).min();
        self.longest_with_last_zero = self.longest_with_last_zero.max(other.longest_with_last_zero);
    }

    pub fn is_any(self) -> bool {
        self.shortest.is_some()
    }

    /// A program pads all of its fractions with zeros or none, so `3,10` beside `3,1` is no number.
    pub fn are_uneven(self) -> bool {
        self.shortest.is_some_and(|shortest| shortest < self.longest_with_last_zero)
    }
}

/// How the cells decide between two ways to read them.
#[derive(Default)]
pub struct Votes {
    /// How many fit only the one way, or only the other.
    pub only: [u64; 2],
    /// A cell that fits both, with two meanings.
    pub either: Option<String>,
}

impl Votes {
    pub fn winner<T: Copy>(&self, ways: [T; 2]) -> Option<T> {
        (self.only != [0, 0]).then(|| ways[usize::from(self.only[1] > self.only[0])])
    }

    fn merge(&mut self, later: Votes) {
        self.only = [0, 1].map(|way| self.only[way] + later.only[way]);
        later.either.iter().for_each(|text| self.add_either(text));
    }

    /// One with a comma is kept, since no file is trusted to mean by it what trq would.
    fn add_either(&mut self, text: &str) {
        self.either.take_if(|other| text.contains(',') && !other.contains(','));
        self.either.get_or_insert_with(|| text.into());
    }

    fn add(&mut self, fits: [bool; 2]) {
        if fits[0] != fits[1] {
            self.only[usize::from(fits[1])] += 1;
        }
    }
}

/// What bears on a column's type in whichever file it is seen.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    has_int_beyond_float: bool,
    has_quoted_values: bool,
    has_quoted_nulls: bool,
    has_null_words: bool,
}

impl Evidence {
    /// Takes note of the cell at `text[span]`. Most tell nothing new, and are passed over quickly.
    #[inline]
    pub fn add(&mut self, text: &str, span: Range<usize>, dialect: &Dialect) {
        let cell = &text.as_bytes()[span.clone()];
        let is_as_before = match (&self.time, &self.types) {
            (Some(Type::String), [Some(Type::String), Some(Type::String)]) => !self.is_declared,
            _ if dialect.nulls.is_some() || dialect.date_format.is_some() => false,
            (Some(Type::Date), _) => parse_date(cell).is_some(),
            (Some(Type::Timestamp), _) => lossless_timestamp(cell).is_some(),
            (None, _) => false,
            _ if short_int(text.as_bytes(), span.clone()).is_some() => {
                self.has_bare_number = true;
                self.types[0] != Some(Type::Bool)
            }
            (_, [Some(Type::Float), Some(Type::String)]) if short_float(text.as_bytes(), span.clone()).is_some() => {
                self.marks.add([true, false]);
                true
            }
            (_, [Some(Type::Int), _]) => lossless_int(cell).is_some_and(fits_float),
            (_, [Some(Type::Float), Some(Type::String)]) => {
                let has_fraction = cell.contains(&b'.') && lossless_float(cell).is_some();
                self.marks.add([has_fraction, false]);
                has_fraction
            }
            _ => false,
        };
        if !is_as_before {
            self.examine(&text[span], dialect);
        }
    }

    fn examine(&mut self, cell: &str, dialect: &Dialect) {
        let Some(text) = dialect.unquote(cell) else { return };
        let is_quoted = dialect.is_quoted(cell);
        let text = if is_quoted && !self.is_declared { &text } else { text.trim_ascii() };
        if dialect.is_given_null(text) {
            return;
        } else if dialect.spells_null(text) {
            self.signs.has_quoted_nulls |= is_quoted;
            self.signs.has_null_words |= !text.is_empty();
            return;
        }
        self.signs.has_quoted_values |= is_quoted;
        if self.is_declared || self.time != Some(Type::String) {
            let own = self.as_time(text, dialect).unwrap_or(Type::String);
            self.time = Some(common(self.time.as_ref(), own));
        }
        let own = self.as_number(text);
        for (ty, own) in self.types.iter_mut().zip(own) {
            *ty = Some(common(ty.as_ref(), own));
        }
    }

    /// Adds what a later part of the same column shows.
    pub fn merge(&mut self, later: Evidence) {
        let own_types = self.types.iter_mut().chain([&mut self.time]);
        for (ty, later) in own_types.zip(later.types.into_iter().chain([later.time])) {
            *ty = later.map(|later| common(ty.as_ref(), later)).or(ty.take());
        }
        self.marks.merge(later.marks);
        self.orders.merge(later.orders);
        self.has_spaced_number |= later.has_spaced_number;
        self.has_non_address |= later.has_non_address;
        self.has_bare_number |= later.has_bare_number;
        self.has_grouped_comma |= later.has_grouped_comma;
        self.fractions.add(later.fractions);
        self.short_year = self.short_year.take().or(later.short_year);
        self.signs.add(later.signs);
    }

    fn as_time(&mut self, text: &str, dialect: &Dialect) -> Option<Type> {
        let format = dialect.date_format.as_deref();
        let mut readings = Readings::of(text.as_bytes(), format);
        if let Some(order) = format.and_then(Order::of_format) {
            readings = Readings([readings.in_order(Some(order)); 2]);
        }
        let is_number = || text.bytes().all(|byte| byte.is_ascii_digit());
        if readings.0 == [None; 2] && format.is_some_and(|format| !is_number() && has_short_year(text, format)) {
            self.short_year.get_or_insert_with(|| text.into());
            return Some(Type::Date);
        }
        let moment = readings.0[0].or(readings.0[1])?;
        self.orders.add(readings.0.map(|moment| moment.is_some()));
        if readings.is_ambiguous() {
            self.orders.add_either(text);
        }
        Some(moment.ty())
    }

    /// The cell's type by each mark, which is bool or string if it is no number.
    fn as_number(&mut self, text: &str) -> [Type; 2] {
        let bytes = text.as_bytes();
        let fits = Mark::BOTH.map(|mark| mark.read(bytes, parse_float).is_some());
        if fits == [false; 2] {
            return Mark::BOTH.map(|_| if parse_bool(bytes).is_some() { Type::Bool } else { Type::String });
        }
        self.marks.add(fits);
        if fits == [true; 2] && text.contains(['.', ',']) {
            self.marks.add_either(text);
        }
        self.has_bare_number |= !text.contains(['.', ',']);
        if let Some((whole, fraction)) = text.split_once(',').filter(|_| fits[Mark::Comma as usize]) {
            self.has_grouped_comma |= whole.contains('.');
            self.fractions.add(Fractions::of(fraction));
        }
        self.has_spaced_number |= text.contains(' ') && !text.contains(['.', ',']);
        self.has_non_address = self.has_non_address || text.parse::<std::net::Ipv4Addr>().is_err();
        Mark::BOTH.map(|mark| match mark.read(bytes, lossless_int) {
            Some(int) => {
                self.signs.has_int_beyond_float |= !fits_float(int);
                Type::Int
            }
            None => mark.read(bytes, lossless_float).map_or(Type::String, |_| Type::Float),
        })
    }
}

impl Signs {
    pub fn add(&mut self, other: Signs) {
        self.has_int_beyond_float |= other.has_int_beyond_float;
        self.has_quoted_values |= other.has_quoted_values;
        self.has_quoted_nulls |= other.has_quoted_nulls;
        self.has_null_words |= other.has_null_words;
    }

    /// The column whose values, in all files, have the type `ty`.
    pub fn into_column(self, name: String, ty: Option<Type>) -> Column {
        let inferred = Typing::Inferred { has_quoted_values: self.has_quoted_values };
        let (ty, typing) = match ty {
            _ if self.has_quoted_nulls && !self.has_quoted_values => (Type::String, inferred),
            None if self.has_null_words => (Type::String, Typing::OnlyNulls),
            Some(Type::Float) if self.has_int_beyond_float => (Type::String, inferred),
            ty => (ty.unwrap_or(Type::String), inferred),
        };
        Column { field: Field::new(name, ty), typing }
    }
}

pub fn common(ty: Option<&Type>, other: Type) -> Type {
    ty.unwrap_or(&Type::Null).common(&other).unwrap_or(Type::String)
}

/// The narrowest type that holds both the values of `ty` and this text.
pub fn widen(ty: &Type, text: &[u8], spelling: &Spelling) -> Type {
    let own = match (spelling.numbers.read(text, lossless_int), spelling.dates.read(text)) {
        (Some(int), _) if *ty == Type::Float && !fits_float(int) => Type::String,
        (Some(_), _) => Type::Int,
        (_, Some(moment)) => moment.ty(),
        _ if spelling.numbers.read(text, lossless_float).is_some() => Type::Float,
        _ if parse_bool(text).is_some() => Type::Bool,
        _ => Type::String,
    };
    common(Some(ty), own)
}
