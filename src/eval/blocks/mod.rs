//! Runs a chain of filters and computations on numbers a **block** of rows at a time, with no array for a value in between.
//!
//! ```text
//! filter a > 0 | each b = a * 2 | filter b < 9        r0 = input a    r4 = 2          r6 = 9
//!                                                     r1 = 0          r5 = r0 * r4    r7 = r5 < r6
//!                                                     r2 = r1 < r0                    r8 = keep r7
//!                                                     r3 = keep r2
//! ```
//!
//! Each instruction has a **register** for one block's values, and all registers fit the first cache. Ints, times and the
//! digits of decimals are 64 bits there. The loops check nothing: each register has a bound on the bits of its values, from
//! which an instruction can tell that it does not overflow.
//!
//! A program knows no nulls and no errors. Where it meets a null, or a row that might fail, it gives up on the morsel, and
//! the caller uses the [`Evaluator`](super::Evaluator)s.

mod compile;
mod run;

pub use compile::BlockCompiler;
pub use run::{BLOCK_ROWS, BlockResults};

use crate::compute::functions::Divisor;
use crate::data::Type;
use crate::plan::FieldId;

pub struct BlockProgram {
    pub inputs: Vec<FieldId>,
    pub outputs: Vec<FieldId>,
    /// The register and the type of each output.
    results: Vec<(Register, Type)>,
    instructions: Vec<Instruction>,
}

/// The position of the instruction that sets it. Only later instructions read it.
type Register = usize;

#[derive(Clone, Copy)]
enum Instruction {
    Input(usize),
    /// An int, or the bits of a float.
    Constant(i64),
    Int(IntOperator, Register, Register),
    FloorDivide(Register, Divisor),
    Modulo(Register, Divisor),
    Float(FloatOperator, Register, Register),
    FloatNegate(Register),
    ToFloat(Register),
    /// This and those below give or take a bit for each row.
    Compare(Relation, Register, Register),
    Not(Register),
    And(Register, Register),
    Or(Register, Register),
    If(Register, Register, Register),
    Keep(Register),
}

#[derive(Clone, Copy)]
enum IntOperator {
    Add,
    Subtract,
    Multiply,
}

#[derive(Clone, Copy)]
enum FloatOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy)]
enum Relation {
    IntEqual,
    IntLess,
    FloatEqual,
    FloatLess,
}
