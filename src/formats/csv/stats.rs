//! What the sampled cells of a column show: the types that hold them, and the notations that they fit.
//!
//! Nothing is decided here. `1.234` is a float with a decimal point and an int with a decimal comma, so the stats keep
//! a type for each mark, and count the cells that fit only one. `resolve` chooses.

use std::ops::Range;

use super::columns::TypeOrigin;
use super::dates::{DateOrder, TimeCandidates};
use super::dialect::{Dialect, NULL_WORDS, is_no_value_mark};
use super::notation::DecimalMark;
use super::numbers::{fits_float, lossless_float, lossless_int, lossless_timestamp, short_float, short_int};
use crate::compute::functions::{has_short_year, read_formatted_time};
use crate::compute::parse::{has_offset, parse_bool, parse_date, parse_float, parse_timestamp};
use crate::data::{Offsets, Type};

#[derive(Default)]
pub struct ColumnStats {
    /// Set if `schema:` makes it a number or a time, so that its notation matters even after a cell of text.
    pub is_declared: bool,
    /// The common type of the cells that are not null, as numbers by each of [`DecimalMark::BOTH`], and as times.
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
    /// The fewest digits after a decimal comma, and the most that end in a zero.
    pub shortest_fraction: Option<usize>,
    longest_padded_fraction: usize,
    /// A date that would fit `date_format:` if that had `%y` for `%Y`.
    pub short_year: Option<String>,
    /// Of the cells that are times.
    offsets: Offsets,
    /// Whether some cell is neither null nor a time in ISO 8601, however fine.
    has_other_than_iso_time: bool,
    has_int_beyond_float: bool,
    has_quoted_values: bool,
    pub has_quoted_nulls: bool,
    /// Whether some null is a word such as `NA`, and not an empty cell.
    has_null_words: bool,
    /// Which of [`NULL_WORDS`] some cell is, without quotes.
    pub bare_null_words: [bool; NULL_WORDS.len()],
    /// Whether some cell is a mark such as `#N/A`, which is text in a column with no values.
    has_no_value_marks: bool,
}

/// How the cells decide between two decimal marks, or two date orders.
#[derive(Default)]
pub struct Votes {
    /// How many cells fit only the first choice, and only the second.
    pub only: [u64; 2],
    /// A cell that fits both, with two meanings.
    pub ambiguous: Option<String>,
}

impl Votes {
    pub fn winner<T: Copy>(&self, choices: [T; 2]) -> Option<T> {
        if self.only == [0, 0] { None } else { Some(choices[usize::from(self.only[1] > self.only[0])]) }
    }

    fn add(&mut self, fits: [bool; 2]) {
        if fits[0] != fits[1] {
            self.only[usize::from(fits[1])] += 1;
        }
    }

    /// Prefers a cell with a comma, since no file is trusted to mean by it what trq would.
    fn add_ambiguous(&mut self, text: &str) {
        if self.ambiguous.as_ref().is_none_or(|other| text.contains(',') && !other.contains(',')) {
            self.ambiguous = Some(text.into());
        }
    }

    fn merge(&mut self, later: &Votes) {
        self.only = [0, 1].map(|choice| self.only[choice] + later.only[choice]);
        later.ambiguous.iter().for_each(|text| self.add_ambiguous(text));
    }
}

impl ColumnStats {
    pub fn new(is_declared: bool) -> ColumnStats {
        ColumnStats { is_declared, ..ColumnStats::default() }
    }

    /// Takes note of the cell at `text[span]`. Most tell nothing new, and are passed over quickly.
    #[inline]
    pub fn add(&mut self, text: &str, span: Range<usize>, dialect: &Dialect) {
        let cell = &text.as_bytes()[span.clone()];
        let is_as_before = match (&self.time, &self.types) {
            (Some(Type::String), [Some(Type::String), Some(Type::String)]) => {
                let is_null_word = NULL_WORDS.contains(&dialect.without_padding(&text[span.clone()]));
                !self.is_declared && !is_null_word && (self.has_other_than_iso_time || self.add_iso_time(cell))
            }
            _ if dialect.nulls.is_some() || dialect.date_format.is_some() => false,
            (Some(Type::Date), _) => parse_date(cell).is_some(),
            (Some(Type::Timestamp), _) if lossless_timestamp(cell).is_some() => {
                self.offsets.add(has_offset(cell));
                true
            }
            (Some(Type::Timestamp), _) => false,
            (None, _) => false,
            _ if short_int(text.as_bytes(), span.clone()).is_some_and(fits_float) => {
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
            self.add_slowly(dialect.without_padding(&text[span.clone()]), dialect);
        }
        if dialect.is_former && was_text(&text[span], dialect) {
            (self.time, self.types) = (Some(Type::String), [Some(Type::String), Some(Type::String)]);
        }
    }

    /// Takes note of a cell if it is a time in ISO 8601, and says whether it is.
    fn add_iso_time(&mut self, cell: &[u8]) -> bool {
        let is_time = parse_timestamp(cell).is_some();
        if is_time {
            self.offsets.add(has_offset(cell));
        }
        is_time
    }

    fn add_slowly(&mut self, cell: &str, dialect: &Dialect) {
        let Some(text) = dialect.unquote(cell) else { return };
        let is_quoted = dialect.is_quoted(cell);
        let text = if is_quoted && !self.is_declared { &text } else { text.trim_ascii() };
        if dialect.is_given_null(text) {
            return;
        } else if dialect.means_null(text) {
            self.has_quoted_nulls |= is_quoted;
            self.has_no_value_marks |= is_no_value_mark(text);
            if let Some(word) = NULL_WORDS.iter().position(|word| *word == text) {
                self.has_null_words = true;
                self.bare_null_words[word] |= !is_quoted;
            }
            return;
        }
        self.has_quoted_values |= is_quoted;
        self.has_other_than_iso_time |= !self.add_iso_time(text.as_bytes());
        if self.is_declared || self.time != Some(Type::String) {
            let own = self.add_time(text, dialect).unwrap_or(Type::String);
            widen(&mut self.time, Some(own));
        }
        let own = self.add_number(text);
        for (ty, own) in self.types.iter_mut().zip(own) {
            widen(ty, Some(own));
        }
    }

    /// Adds the stats of a later part of the same column.
    pub fn merge(&mut self, later: &ColumnStats) {
        widen(&mut self.types[0], later.types[0].clone());
        widen(&mut self.types[1], later.types[1].clone());
        widen(&mut self.time, later.time.clone());
        self.marks.merge(&later.marks);
        self.orders.merge(&later.orders);
        self.has_spaced_number |= later.has_spaced_number;
        self.has_non_address |= later.has_non_address;
        self.has_bare_number |= later.has_bare_number;
        self.has_grouped_comma |= later.has_grouped_comma;
        self.offsets.merge(later.offsets);
        self.has_other_than_iso_time |= later.has_other_than_iso_time;
        self.has_int_beyond_float |= later.has_int_beyond_float;
        self.has_quoted_values |= later.has_quoted_values;
        self.has_quoted_nulls |= later.has_quoted_nulls;
        self.has_null_words |= later.has_null_words;
        self.bare_null_words.iter_mut().zip(later.bare_null_words).for_each(|(own, later)| *own |= later);
        self.has_no_value_marks |= later.has_no_value_marks;
        self.add_fraction(later.shortest_fraction, later.longest_padded_fraction);
        self.short_year = self.short_year.take().or_else(|| later.short_year.clone());
    }

    fn add_fraction(&mut self, len: Option<usize>, padded_len: usize) {
        self.shortest_fraction = self.shortest_fraction.into_iter().chain(len).min();
        self.longest_padded_fraction = self.longest_padded_fraction.max(padded_len);
    }

    /// Counts the cell's vote on the date order, and gives its type if it is a date or a timestamp.
    fn add_time(&mut self, text: &str, dialect: &Dialect) -> Option<Type> {
        let format = dialect.date_format.as_deref();
        let mut candidates = TimeCandidates::of(text.as_bytes(), format);
        if let Some(order) = format.and_then(DateOrder::of_format) {
            candidates = TimeCandidates([candidates.in_order(Some(order)); 2]);
        }
        let is_number = || text.bytes().all(|byte| byte.is_ascii_digit());
        if candidates.0 == [None; 2] && format.is_some_and(|format| !is_number() && has_short_year(text, format)) {
            self.short_year.get_or_insert_with(|| text.into());
            return Some(Type::Date);
        }
        let time = candidates.0[0].or(candidates.0[1])?;
        self.offsets.add(match format {
            Some(format) if read_formatted_time(text, format).is_some() => {
                format.contains(['z', 'Z', 'Q']) || format.contains("%s")
            }
            _ => has_offset(text.as_bytes()),
        });
        self.orders.add(candidates.0.map(|time| time.is_some()));
        if candidates.is_ambiguous() {
            self.orders.add_ambiguous(text);
        }
        Some(time.ty())
    }

    /// Counts the cell's vote on the decimal mark, and gives its type by each mark: bool or string if it is no number.
    fn add_number(&mut self, text: &str) -> [Type; 2] {
        let bytes = text.as_bytes();
        let fits = DecimalMark::BOTH.map(|mark| mark.read(bytes, parse_float).is_some());
        if fits == [false; 2] {
            return DecimalMark::BOTH.map(|_| if parse_bool(bytes).is_some() { Type::Bool } else { Type::String });
        }
        self.marks.add(fits);
        if fits == [true; 2] && text.contains(['.', ',']) {
            self.marks.add_ambiguous(text);
        }
        self.has_bare_number |= !text.contains(['.', ',']);
        if let Some((whole, fraction)) = text.split_once(',')
            && fits[DecimalMark::Comma as usize]
        {
            self.has_grouped_comma |= whole.contains('.');
            self.add_fraction(Some(fraction.len()), if fraction.ends_with('0') { fraction.len() } else { 0 });
        }
        self.has_spaced_number |= text.contains(' ') && !text.contains(['.', ',']);
        self.has_non_address = self.has_non_address || text.parse::<std::net::Ipv4Addr>().is_err();
        DecimalMark::BOTH.map(|mark| match mark.read(bytes, lossless_int) {
            Some(int) => {
                self.has_int_beyond_float |= !fits_float(int);
                Type::Int
            }
            None => mark.read(bytes, lossless_float).map_or(Type::String, |_| Type::Float),
        })
    }

    /// A program pads all of its fractions with zeros or none, so `3,10` beside `3,1` is no number.
    pub fn has_uneven_fractions(&self) -> bool {
        self.shortest_fraction.is_some_and(|shortest| shortest < self.longest_padded_fraction)
    }

    /// Whether the only marks are points that could also separate thousands, as in `1.234`.
    pub fn has_only_ambiguous_points(&self) -> bool {
        self.marks.only == [0, 0] && self.marks.ambiguous.as_ref().is_some_and(|example| !example.contains(','))
    }

    /// How the column's times are written, if it has times and the type `ty`. A string has them only if they are too
    /// fine for a timestamp.
    pub fn time_offsets(&self, ty: &Type) -> Option<Offsets> {
        let is_too_fine = self.time == Some(Type::String) && !self.has_other_than_iso_time;
        let is_time = *ty == Type::Timestamp || (*ty == Type::String && is_too_fine);
        if is_time && self.offsets != Offsets::default() { Some(self.offsets) } else { None }
    }

    /// The type of a field that has these stats over all files, and whose values have the type `ty`. Cells such as `""` and
    /// `#N/A` are null beside values, so they make a string only of a column that `is_settled` to have none.
    pub fn field_type(&self, ty: Option<Type>, is_settled: bool) -> (Type, TypeOrigin) {
        let inferred = TypeOrigin::Inferred { has_quoted_values: self.has_quoted_values };
        match ty {
            Some(_) if self.has_quoted_nulls && !self.has_quoted_values => (Type::String, inferred),
            None if self.has_quoted_nulls || self.has_no_value_marks => {
                (if is_settled { Type::String } else { Type::Null }, inferred)
            }
            None if self.has_null_words => (Type::Null, TypeOrigin::OnlyNulls),
            Some(Type::Float) if self.has_int_beyond_float => (Type::String, inferred),
            ty => (ty.unwrap_or(Type::Null), inferred),
        }
    }
}

/// Whether the first release took this cell for text, although it may now be a number or a date.
fn was_text(cell: &str, dialect: &Dialect) -> bool {
    let is_quoted_after_padding = cell.starts_with(' ') && dialect.is_quoted(dialect.without_padding(cell));
    is_quoted_after_padding || cell.trim_start_matches([' ', '"', '\'', '-', '+']).starts_with(',')
}

/// Makes `ty` hold the values of `other` too. `None` is the type of no values.
pub fn widen(ty: &mut Option<Type>, other: Option<Type>) {
    if let Some(other) = other {
        *ty = Some(ty.as_ref().unwrap_or(&Type::Null).common(&other).unwrap_or(Type::String));
    }
}
