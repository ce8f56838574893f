//! Chooses the notation and the type of one column of one file.
//!
//! An option decides first, then the column's own values, then hints from the file's other columns, and last from the
//! same column in other files. So `01/02/2024` is in February if another column has `31/01/2024`. If nothing decides,
//! the column is ambiguous, which is an error for a program that reads it.

use serde::{Deserialize, Serialize};

use super::dates::DateOrder;
use super::dialect::Dialect;
use super::errors::{MARK_HELP, order_help};
use super::guesses::{Guess, Topic};
use super::notation::DecimalMark::{self, Comma, Point};
use super::notation::NumberNotation::{self, AssumePoint, Known, Unknown};
use super::notation::{DateNotation, Notation};
use super::stats::ColumnStats;
use crate::compute::functions::SHORT_YEAR;
use crate::data::{Field, Type, quote_name};

/// The decimal marks and the date orders that some columns surely have. Checkpoints store it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct NotationHints {
    /// Indexed by [`DecimalMark`] and by [`DateOrder`].
    marks: [bool; 2],
    orders: [bool; 2],
    /// Whether the decimal commas are beyond doubt: they follow groups, or are in the same column of another file.
    #[serde(skip)]
    has_sure_commas: bool,
    /// Whether some column has only numbers like `1.234`, which fit both marks.
    #[serde(skip)]
    has_ambiguous_points: bool,
}

impl NotationHints {
    pub fn of(columns: &[ColumnStats]) -> NotationHints {
        let mut hints = NotationHints::default();
        columns.iter().for_each(|stats| hints.add(stats));
        hints
    }

    pub fn add(&mut self, stats: &ColumnStats) {
        let has_type = |mark: DecimalMark, ty: Type| stats.types[mark as usize] == Some(ty);
        // Dots alone, as in `10.100.200.101`, say nothing of a comma.
        if let Some(mark) = stats.marks.winner(DecimalMark::BOTH)
            && (stats.is_declared || has_type(mark, Type::Float) || (mark == Point && has_type(mark, Type::Int)))
        {
            self.marks[mark as usize] = true;
            self.has_sure_commas |= mark == Comma && stats.has_grouped_comma;
        }
        self.has_ambiguous_points |= has_type(Point, Type::Float) && stats.has_only_ambiguous_points();
        if stats.is_declared || stats.time != Some(Type::String) {
            (0..2).for_each(|order| self.orders[order] |= stats.orders.only[order] > 0);
        }
    }

    pub fn add_notation(&mut self, notation: &Notation) {
        if let Known(mark) = notation.numbers {
            self.marks[mark as usize] = true;
        }
        if let Some(order) = notation.dates.order {
            self.orders[order as usize] = true;
        }
    }
}

/// The one of two choices that is hinted at, unless both or neither are.
fn only_hint<T: Copy>(hinted: [bool; 2], choices: [T; 2]) -> Option<T> {
    if hinted[0] == hinted[1] { None } else { Some(choices[usize::from(hinted[1])]) }
}

pub struct Resolver<'a> {
    stats: &'a ColumnStats,
    dialect: &'a Dialect,
    hints: NotationHints,
    pub notation: Notation,
}

impl<'a> Resolver<'a> {
    /// `hints` come from all columns of the file, and `field_hints` from this column in all files.
    pub fn new(
        stats: &'a ColumnStats,
        dialect: &'a Dialect,
        mut hints: NotationHints,
        field_hints: NotationHints,
    ) -> Self {
        hints.has_sure_commas |= stats.marks.only == [0, 0] && field_hints.marks == [false, true];
        if hints.marks == [false; 2] {
            hints.marks = field_hints.marks;
        }
        if hints.orders == [false; 2] {
            hints.orders = field_hints.orders;
        }
        let format = dialect.date_format.clone();
        let order = format.as_deref().and_then(DateOrder::of_format).or(stats.orders.winner(DateOrder::BOTH));
        let dates = DateNotation { format, order: order.or(only_hint(hints.orders, DateOrder::BOTH)) };
        let mut resolver = Resolver { stats, dialect, hints, notation: Notation { numbers: Unknown, dates } };
        resolver.notation.numbers = resolver.number_notation();
        resolver
    }

    fn number_notation(&self) -> NumberNotation {
        let Resolver { stats, dialect, hints, .. } = self;
        if let Some(mark) = dialect.mark.or(stats.marks.winner(DecimalMark::BOTH)) {
            return Known(mark);
        }
        let example = stats.marks.ambiguous.as_deref();
        let has_comma = example.is_some_and(|example| example.contains(','));
        // A hint that goes against the delimiter's is not enough to make a number a thousand times larger.
        // Nor is `1,2` in another column, which may be a list, if every number here has a point and three digits.
        let may_be_grouped = example.is_none() || hints.has_sure_commas || stats.has_bare_number;
        match only_hint(hints.marks, DecimalMark::BOTH) {
            Some(Comma) if has_comma || (!dialect.expects_points() && may_be_grouped) => Known(Comma),
            Some(Comma) if self.has_points_beside_text() => AssumePoint,
            Some(Point) if dialect.delimiter != b';' => Known(Point),
            Some(Point) if !has_comma => AssumePoint,
            None if dialect.delimiter != b';' && !has_comma => AssumePoint,
            _ => Unknown,
        }
    }

    /// Whether `1.234,"1,5"` is a float and a text, as it is when trq writes it.
    fn has_points_beside_text(&self) -> bool {
        let Resolver { dialect, hints, .. } = self;
        hints.has_ambiguous_points
            && !hints.has_sure_commas
            && dialect.delimiter == b','
            && !dialect.is_from_spreadsheet
    }

    /// The type of the column's values. `None` if the sample has only nulls.
    pub fn ty(&self) -> Option<Type> {
        let mark = if self.notation.numbers == Known(Comma) { Comma } else { Point };
        let has_both_orders = !self.stats.orders.only.contains(&0);
        match (&self.stats.time, &self.stats.types[mark as usize]) {
            (Some(time), _) if *time != Type::String && !has_both_orders => Some(time.clone()),
            (_, Some(ty)) if ty.is_number() && self.dialect.mark.is_none() && self.is_code(ty) => Some(Type::String),
            (_, ty) => ty.clone(),
        }
    }

    /// Whether values that could be numbers are more likely something else: `555 123 456`, `10.100.200.101`, or the
    /// list `"1,2"` beside columns with decimal points.
    fn is_code(&self, ty: &Type) -> bool {
        let Resolver { stats, dialect, hints, notation } = self;
        let has_own_commas = notation.numbers == Known(Comma) && stats.marks.only[Comma as usize] > 0;
        if *ty == Type::Int {
            let is_address = has_own_commas && !stats.has_non_address;
            return is_address || (dialect.delimiter == b',' && (has_own_commas || stats.has_spaced_number));
        }
        let is_list = dialect.delimiter == b',' && stats.has_uneven_fractions() && !hints.has_sure_commas;
        let is_beside_points = hints.marks[Point as usize] && dialect.expects_points();
        has_own_commas && (is_list || is_beside_points || self.has_points_beside_text())
    }

    /// Why the column cannot be read as this type, if it cannot.
    pub fn ambiguity(&self, ty: &Type) -> Option<String> {
        let is_time = matches!(ty, Type::Date | Type::Timestamp);
        if is_time && let Some(date) = &self.stats.short_year {
            Some(format!("\"{date}\" does not fit `date_format:`: {SHORT_YEAR}"))
        } else if is_time && self.notation.dates.order.is_none() {
            let date = self.stats.orders.ambiguous.as_ref()?;
            Some(format!("every date, such as \"{date}\", fits both day-first and month-first; {}", order_help(date)))
        } else if ty.is_number() && self.notation.numbers == Unknown {
            let number = self.stats.marks.ambiguous.as_ref()?;
            let (whole, fraction) = (number.replace([',', '.'], ""), number.replace(',', "."));
            Some(format!("\"{number}\" could be {whole} or {fraction}; {MARK_HELP}"))
        } else {
            None
        }
    }

    /// What to tell the user of the notation, if the column is read as this type and no option gave the notation.
    pub fn detected(&self, ty: &Type) -> Option<&'static str> {
        let is_time = matches!(ty, Type::Date | Type::Timestamp) && self.dialect.date_format.is_none();
        match (self.notation.numbers, self.notation.dates.order) {
            (Known(Comma), _) if ty.is_number() && self.dialect.mark.is_none() => Some("decimal_comma: true"),
            (_, Some(DateOrder::DayFirst)) if is_time => Some("dates have the day first"),
            (_, Some(DateOrder::MonthFirst)) if is_time => Some("dates have the month first"),
            _ => None,
        }
    }

    /// The warning for a decimal mark that could be wrong, if the column is read as this field.
    pub fn guess(&self, field: &Field) -> Option<Guess> {
        let Resolver { stats, dialect, hints, notation } = self;
        if !field.ty.is_number() || dialect.mark.is_some() || hints.has_sure_commas {
            return None;
        }
        let taken = match notation.numbers {
            Known(Comma) if stats.has_only_ambiguous_points() => "points for thousands separators",
            // `"1,5"` between commas could be a list.
            Known(Comma) if dialect.delimiter == b',' && stats.shortest_fraction.is_some() => {
                "commas for decimal commas"
            }
            AssumePoint if stats.has_only_ambiguous_points() && hints.marks == [false, true] => {
                "points for decimal points"
            }
            _ => return None,
        };
        let (chosen, other) = (notation.numbers == Known(Comma), notation.numbers != Known(Comma));
        Some(Guess {
            topic: Topic::DecimalMark(field.name.clone()),
            message: format!("in field {}, took the {taken}", quote_name(&field.name)),
            help: format!(
                "give the source `decimal_comma: {chosen}` if that is right, or else `decimal_comma: {other}`"
            ),
        })
    }
}
