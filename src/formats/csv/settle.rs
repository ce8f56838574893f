//! From the evidence on one column of one file to its spelling, or to the reason why that cannot be told.
//!
//! An option decides first, then the column's own values, and then the `Habits` seen around it.

use serde::{Deserialize, Serialize};

use super::dates::Order;
use super::dialect::Dialect;
use super::guesses::NumberGuess;
use super::infer::Evidence;
use super::spelling::{Dates, Mark, Numbers, Spelling};
use crate::compute::functions::SHORT_YEAR;
use crate::data::Type;

/// The marks and orders that some columns leave no doubt about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Habits {
    marks: [bool; 2],
    orders: [bool; 2],
    /// Whether the decimal commas are beyond doubt: they follow groups, or are in the same column of another file.
    #[serde(skip)]
    has_sure_commas: bool,
    /// Whether some column has only numbers like `1.234`, which fit both marks.
    #[serde(skip)]
    has_open_points: bool,
}

impl Habits {
    pub fn add(&mut self, seen: &Evidence) {
        let holds = |mark: Mark, ty: Type| seen.types[mark as usize] == Some(ty);
        // Dots alone, as in `10.100.200.101`, say nothing of a comma.
        let is_firm = |&mark: &Mark| {
            seen.is_declared || holds(mark, Type::Float) || (mark == Mark::Point && holds(mark, Type::Int))
        };
        if let Some(mark) = seen.marks.winner(Mark::BOTH).filter(is_firm) {
            self.marks[mark as usize] = true;
            self.has_sure_commas |= mark == Mark::Comma && seen.has_grouped_comma;
        }
        self.has_open_points |= holds(Mark::Point, Type::Float) && has_open_points(seen);
        if seen.is_declared || seen.time != Some(Type::String) {
            (0..2).for_each(|order| self.orders[order] |= seen.orders.only[order] > 0);
        }
    }

    /// Adds the way in which a column is read.
    pub fn adopt(&mut self, spelling: &Spelling) {
        if let Numbers::Marked(mark) = spelling.numbers {
            self.marks[mark as usize] = true;
        }
        if let Some(order) = spelling.dates.order {
            self.orders[order as usize] = true;
        }
    }

    /// These habits, and the others where these have nothing to say.
    fn or(self, others: Habits) -> Habits {
        let or = |own: [bool; 2], others| if own == [false; 2] { others } else { own };
        Habits { marks: or(self.marks, others.marks), orders: or(self.orders, others.orders), ..self }
    }

    /// The habits that bear on one column of a file: the file's, and then the `column`'s in all files.
    pub fn around(self, seen: &Evidence, column: Habits) -> Habits {
        let has_commas_elsewhere = seen.marks.only == [0, 0] && column.marks == [false, true];
        Habits { has_sure_commas: self.has_sure_commas || has_commas_elsewhere, ..self.or(column) }
    }

    /// Whether `1.234,"1,5"` is a float and a text, as it is when trq writes it.
    fn has_points_beside_text(self, dialect: &Dialect) -> bool {
        self.has_open_points && !self.has_sure_commas && dialect.delimiter == b',' && !dialect.is_from_spreadsheet
    }
}

fn has_open_points(seen: &Evidence) -> bool {
    seen.marks.only == [0, 0] && seen.marks.either.as_ref().is_some_and(|example| !example.contains(','))
}

fn sole<T: Copy>(seen: [bool; 2], ways: [T; 2]) -> Option<T> {
    (seen[0] != seen[1]).then(|| ways[usize::from(seen[1])])
}

pub struct Settled {
    /// `None` if the sample has only nulls.
    pub ty: Option<Type>,
    pub spelling: Spelling,
    pub guess: Option<NumberGuess>,
    /// Why the column cannot be read as numbers, and as times.
    number_doubt: Option<String>,
    time_doubt: Option<String>,
}

impl Settled {
    /// Why the column cannot be read as this type.
    pub fn doubt(&self, ty: &Type) -> Option<&str> {
        match ty {
            Type::Date | Type::Timestamp => self.time_doubt.as_deref(),
            _ => self.number_doubt.as_deref().filter(|_| ty.is_number()),
        }
    }

    /// What was detected about a column of this type.
    pub fn fact(&self, ty: &Type, dialect: &Dialect) -> Option<&'static str> {
        if ty.is_number() {
            let has_commas = self.spelling.numbers == Numbers::Marked(Mark::Comma) && dialect.mark.is_none();
            return has_commas.then_some("decimal_comma: true");
        }
        let is_detected = matches!(ty, Type::Date | Type::Timestamp) && dialect.date_format.is_none();
        self.spelling.dates.order.filter(|_| is_detected).map(|order| match order {
            Order::DayFirst => "dates have the day first",
            Order::MonthFirst => "dates have the month first",
        })
    }
}

pub fn settle(seen: &Evidence, dialect: &Dialect, habits: Habits) -> Settled {
    let chosen = dialect.mark.map_or_else(|| choose_numbers(seen, dialect, habits), |mark| Ok(Numbers::Marked(mark)));
    let numbers = *chosen.as_ref().unwrap_or(&Numbers::Unsure);
    let mark = if let Numbers::Marked(mark) = numbers { mark } else { Mark::Point };
    let has_both_orders = !seen.orders.only.contains(&0);
    let ty = match (seen.time.clone(), seen.types[mark as usize].clone()) {
        (Some(time), _) if time != Type::String && !has_both_orders => Some(time),
        (_, Some(ty)) if ty.is_number() && dialect.mark.is_none() && is_code(seen, &ty, mark, dialect, habits) => {
            Some(Type::String)
        }
        (_, ty) => ty,
    };
    let format = dialect.date_format.clone();
    let order = format.as_deref().and_then(Order::of_format).or(seen.orders.winner(Order::BOTH));
    let order = order.or(sole(habits.orders, Order::BOTH));
    let spelling = Spelling { numbers, dates: Dates { format, order } };
    let time_doubt = seen.orders.either.as_deref().filter(|_| order.is_none()).map(|example| {
        format!("every date, such as \"{example}\", fits both day-first and month-first; {}", order_help(example))
    });
    let time_doubt = seen
        .short_year
        .as_ref()
        .map(|date| format!("\"{date}\" does not fit `date_format:`: {SHORT_YEAR}"))
        .or(time_doubt);
    let guess = guess_in(numbers, seen, dialect, habits).filter(|_| dialect.mark.is_none());
    let number_doubt = chosen.err().map(|example| {
        let (whole, fraction) = (example.replace([',', '.'], ""), example.replace(',', "."));
        format!("\"{example}\" could be {whole} or {fraction}; {MARK_HELP}")
    });
    Settled { ty, spelling, guess, number_doubt, time_doubt }
}

fn guess_in(numbers: Numbers, seen: &Evidence, dialect: &Dialect, habits: Habits) -> Option<NumberGuess> {
    match numbers {
        _ if habits.has_sure_commas => None,
        Numbers::Marked(Mark::Comma) if has_open_points(seen) => Some(NumberGuess::GroupingPoint),
        Numbers::Marked(Mark::Comma) if dialect.delimiter == b',' && seen.fractions.is_any() => {
            Some(NumberGuess::DecimalComma)
        }
        Numbers::Plain if has_open_points(seen) && habits.marks == [false, true] => Some(NumberGuess::DecimalPoint),
        _ => None,
    }
}

pub const MARK_HELP: &str = "give the source `decimal_comma: true` or `decimal_comma: false`";

pub fn order_help(example: &str) -> String {
    let between = example.chars().find(|char| matches!(char, '/' | '.' | '-')).unwrap_or('/');
    let format = |first, second| format!("`date_format: \"%{first}{between}%{second}{between}%Y\"`");
    format!("give the source {} or {}", format('d', 'm'), format('m', 'd'))
}

/// Fails with a value that has two meanings.
fn choose_numbers<'a>(seen: &'a Evidence, dialect: &Dialect, habits: Habits) -> Result<Numbers, &'a str> {
    if let Some(mark) = seen.marks.winner(Mark::BOTH) {
        return Ok(Numbers::Marked(mark));
    }
    let habit = sole(habits.marks, Mark::BOTH);
    let example = seen.marks.either.as_deref();
    let has_comma = example.is_some_and(|example| example.contains(','));
    // A habit that goes against the delimiter's is not enough to make a number a thousand times larger.
    // Nor is `1,2` in another column, which may be a list, if every number here has a point and three digits.
    let may_be_grouped = example.is_none() || habits.has_sure_commas || seen.has_bare_number;
    match (habit, example) {
        (Some(Mark::Comma), _) if has_comma || (!dialect.expects_points() && may_be_grouped) => {
            Ok(Numbers::Marked(Mark::Comma))
        }
        (Some(Mark::Comma), _) if habits.has_points_beside_text(dialect) => Ok(Numbers::Plain),
        (Some(Mark::Point), _) if dialect.delimiter != b';' => Ok(Numbers::Marked(Mark::Point)),
        (Some(Mark::Point), _) if !has_comma => Ok(Numbers::Plain),
        (None, _) if dialect.delimiter != b';' && !has_comma => Ok(Numbers::Plain),
        (_, Some(example)) => Err(example),
        (_, None) => Ok(Numbers::Unsure),
    }
}

/// Whether values that could be numbers are more likely something else: `555 123 456`, `10.100.200.101`, or the list
/// `"1,2"` beside columns with decimal points.
fn is_code(seen: &Evidence, ty: &Type, mark: Mark, dialect: &Dialect, habits: Habits) -> bool {
    let has_own_commas = mark == Mark::Comma && seen.marks.only[1] > 0;
    match ty {
        Type::Int if has_own_commas && !seen.has_non_address => true,
        Type::Int => dialect.delimiter == b',' && (has_own_commas || seen.has_spaced_number),
        _ if has_own_commas && habits.has_points_beside_text(dialect) => true,
        _ if has_own_commas && dialect.delimiter == b',' && seen.fractions.are_uneven() && !habits.has_sure_commas => {
            true
        }
        _ => has_own_commas && habits.marks[Mark::Point as usize] && dialect.expects_points(),
    }
}
