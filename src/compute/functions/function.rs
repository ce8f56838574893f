//! What an expression can call: an operator, a built-in function, or a function that an embedding program registered.

use std::sync::Arc;

use super::call::{Body, body};
use super::clock::Clock;
use super::definition::{Argument, CallSite, FunctionDef, FunctionProperties, InvalidConstant};
use super::{Foreign, arithmetic, compare, convert, foreign, lists, membership, text, zone_per_row};
use crate::data::Type;

/// An IANA time zone's name. `None` is UTC.
pub type Zone = Option<Arc<str>>;

/// The operators are variants, since each has its own syntax and the optimizer reasons about them one by one.
///
/// The binder has widened their operands to the types given here, where `T` is any one type. Unless it is said
/// otherwise, a null operand gives null.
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
    /// A function that is called by name, with the value of its option `zone:`.
    Builtin(&'static FunctionDef, Zone),
    /// A built-in function whose `zone:` is not a constant. The zone is one more argument, after the function's own.
    ZonePerRow(&'static FunctionDef),
    /// The types that it was registered with.
    Foreign(Foreign),
}

impl Function {
    pub fn properties(&self) -> FunctionProperties {
        use Function::*;
        match self {
            Arithmetic(_) | Negate | Compare(_) | Not | RecordField(_) | Widen => FunctionProperties::CHEAP,
            IsNull => FunctionProperties { is_strict: false, ..FunctionProperties::CHEAP },
            MakeList | MakeRecord => FunctionProperties { is_strict: false, ..FunctionProperties::DEFAULT },
            Concat => FunctionProperties::HUGE,
            In | Index | Foreign(_) => FunctionProperties::DEFAULT,
            Builtin(definition, _) | ZonePerRow(definition) => definition.properties,
        }
    }

    /// Whether any row could make this call fail. See [`FunctionDef::can_fail`].
    pub fn can_fail(&self, arguments: &[Argument], result: &Type) -> bool {
        use Function::*;
        let site = self.call_site(arguments, result);
        match self {
            Arithmetic(operator) => arithmetic::binary_can_fail(*operator, &site),
            Negate => arithmetic::sign_change_can_fail(&site),
            Widen => convert::conversion_can_fail(&site),
            Concat | ZonePerRow(_) | Foreign(_) => true,
            Compare(_) | Not | IsNull | In | MakeList | MakeRecord | RecordField(_) | Index => false,
            Builtin(definition, _) => (definition.can_fail)(&site),
        }
    }

    /// Refuses constants that no row could work with: a bad zone, regex or format.
    pub fn check_constants(&self, arguments: &[Argument], result: &Type) -> Result<(), InvalidConstant> {
        let site = self.call_site(arguments, result);
        if let Err(message) = Clock::new(site.zone) {
            return Err(InvalidConstant { position: None, message });
        }
        (self.properties().check_constants)(&site)
    }

    pub fn constants_warning(&self, arguments: &[Argument], result: &Type) -> Option<InvalidConstant> {
        (self.properties().constants_warning)(&self.call_site(arguments, result))
    }

    /// The loop that computes this call.
    pub(super) fn body(&self, arguments: &[Argument], result: &Type) -> Body {
        use Function::*;
        let site = self.call_site(arguments, result);
        match self {
            Arithmetic(operator) => arithmetic::binary(*operator, site.ty(0), site.ty(1), result),
            Negate => arithmetic::negate(site.ty(0)),
            Concat if *result == Type::String => body(text::concat),
            Concat => body(lists::concat),
            &Compare(comparison) => body(move |call| compare::compare(call, comparison)),
            Not => body(compare::not),
            IsNull => body(compare::is_null),
            In => membership::is_in(arguments, 0, 1),
            MakeList => body(lists::make_list),
            MakeRecord => body(lists::make_record),
            &RecordField(position) => body(move |call| lists::record_field(call, position)),
            Index => body(lists::index),
            Widen => convert::conversion(&site),
            Builtin(definition, _) => (definition.kernel)(&site),
            ZonePerRow(definition) => zone_per_row::kernel(definition, arguments, result),
            Foreign(function) => foreign::kernel(function.clone()),
        }
    }

    fn call_site<'a>(&'a self, arguments: &'a [Argument<'a>], result: &'a Type) -> CallSite<'a> {
        match self {
            Function::Builtin(_, zone) => CallSite { arguments, result, zone: zone.as_deref() },
            Function::ZonePerRow(_) => CallSite { arguments: &arguments[..arguments.len() - 1], result, zone: None },
            _ => CallSite { arguments, result, zone: None },
        }
    }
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
