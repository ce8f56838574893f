//! All that the compiler and the evaluator know of a built-in function.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use super::call::Body;
use super::clock::Clock;
use crate::compute::signature::Signature;
use crate::data::{Type, Value};

/// A built-in function. Two are equal if they have the same name.
pub struct FunctionDef {
    pub name: &'static str,
    /// The ways to call it, exactly as the manual lists them.
    pub usage: &'static [&'static str],
    /// One sentence on what it gives, in the terms of `usage`.
    pub help: &'static str,
    /// How many positional arguments it takes.
    pub arity: RangeInclusive<usize>,
    pub signature: Signature,
    /// Whether any row could make a call fail. The optimizer moves a call that cannot fail past the filters that guard
    /// it, so this must never be wrongly false.
    ///
    /// Running out of memory does not count, and nor does a change of case that takes a string past two gigabytes.
    pub can_fail: fn(&CallSite) -> bool,
    /// Chooses the loop for a call. The arguments have the types that the signature gave them.
    pub kernel: fn(&CallSite) -> Body,
    pub properties: FunctionProperties,
}

/// The ways in which a function or an operator may differ from most.
#[derive(Clone, Copy)]
pub struct FunctionProperties {
    /// Whether a null argument makes the result null. The kernel then need not look for nulls.
    pub is_strict: bool,
    /// Whether computing it for a row costs about as little as copying that row would.
    pub is_cheap: bool,
    /// Whether the result can be far larger than the arguments, so that it may be unwise to compute it while compiling.
    pub can_be_huge: bool,
    /// Whether it takes the option `zone:`.
    pub takes_zone: bool,
    /// Whether its last argument is a type, and not a value. That type must be the type of the result.
    pub takes_type: bool,
    /// Whether the signature can only guess the result's type from a null argument. While the binder is inferring the
    /// type of an accumulator, such a call then has no type until its arguments have theirs.
    pub guesses_type_of_null: bool,
    /// Whether, given a list, it gives some of its elements unchanged. What is known of a source's times then holds.
    pub picks_elements: bool,
    /// Advice for a call with the wrong number of arguments.
    pub arity_help: Option<&'static str>,
    /// Refuses constants that no row could work with, such as a bad regex.
    pub check_constants: fn(&CallSite) -> Result<(), InvalidConstant>,
    /// Finds constants that work, but were most likely not meant.
    pub constants_warning: fn(&CallSite) -> Option<InvalidConstant>,
    pub intrinsic: Option<Intrinsic>,
}

impl FunctionProperties {
    pub const DEFAULT: FunctionProperties = FunctionProperties {
        is_strict: true,
        is_cheap: false,
        can_be_huge: false,
        takes_zone: false,
        takes_type: false,
        guesses_type_of_null: false,
        picks_elements: false,
        arity_help: None,
        check_constants: |_| Ok(()),
        constants_warning: |_| None,
        intrinsic: None,
    };
    pub const CHEAP: FunctionProperties = FunctionProperties { is_cheap: true, ..FunctionProperties::DEFAULT };
    pub const HUGE: FunctionProperties = FunctionProperties { can_be_huge: true, ..FunctionProperties::DEFAULT };
    pub const PICKING: FunctionProperties = FunctionProperties { picks_elements: true, ..FunctionProperties::DEFAULT };
    pub const ZONED: FunctionProperties = FunctionProperties { takes_zone: true, ..FunctionProperties::DEFAULT };

    pub const fn intrinsic(intrinsic: Intrinsic) -> FunctionProperties {
        FunctionProperties { intrinsic: Some(intrinsic), ..FunctionProperties::DEFAULT }
    }
}

/// A function so common that it can also be computed without its kernel: `split` by fused operators, and the others by `eval`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intrinsic {
    Abs,
    Length,
    ToFloat,
    Least,
    Greatest,
    Split,
}

/// A `can_fail` for a function that has a result for any arguments.
pub fn never(_: &CallSite) -> bool {
    false
}

/// A `can_fail` for a function that may fail, whatever is known of its arguments in advance.
pub fn always(_: &CallSite) -> bool {
    true
}

/// What is known of an argument before any row is read.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Value>,
}

/// What is known of a call before any row is read.
pub struct CallSite<'a> {
    pub arguments: &'a [Argument<'a>],
    pub result: &'a Type,
    /// `None` is UTC.
    pub zone: Option<&'a str>,
}

impl<'a> CallSite<'a> {
    pub fn ty(&self, position: usize) -> &'a Type {
        self.arguments[position].ty
    }

    /// `None` if the argument varies from row to row, or is not given.
    pub fn constant(&self, position: usize) -> Option<&'a Value> {
        self.arguments.get(position)?.constant
    }

    pub fn constant_text(&self, position: usize) -> Option<&'a str> {
        self.constant(position)?.as_str()
    }

    pub fn clock(&self) -> Clock {
        Clock::new(self.zone).expect("the zone has been checked")
    }
}

/// A constant that no row could work with.
#[derive(Debug)]
pub struct InvalidConstant {
    /// The argument's position, or `None` for the zone.
    pub position: Option<usize>,
    pub message: String,
}

impl InvalidConstant {
    pub fn at(position: usize, message: impl Into<String>) -> InvalidConstant {
        InvalidConstant { position: Some(position), message: message.into() }
    }
}

impl PartialEq for FunctionDef {
    fn eq(&self, other: &FunctionDef) -> bool {
        self.name == other.name
    }
}

impl Eq for FunctionDef {}

impl Hash for FunctionDef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for FunctionDef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
