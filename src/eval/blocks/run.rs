//! The loops of the instructions. Everything here is inlined into one function, which is compiled for the processor's vectors.

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::datatypes::DataType;

use super::{BlockProgram, FloatOperator, Instruction, IntOperator, Register, Relation};
use crate::compute::functions::{Divisor, float_less, floats_equal, pack};
use crate::compute::simd::with_simd;
use crate::data::Type;

pub const BLOCK_ROWS: usize = u128::BITS as usize;
/// An int of this many bits can be added into the digits of a float.
const FLOAT_BITS: u32 = 51;
/// Vector instructions multiply ints of this many bits.
const HALF_BITS: u32 = 31;
/// After a filter that passes less than one row in this many, later instructions mostly compute rows that nobody needs.
const SELECTIVE: usize = 8;
const MAX_INSTRUCTIONS_AFTER_SELECTIVE: usize = 12;

pub struct BlockResults {
    /// A row that is not kept has any value.
    pub outputs: Vec<ArrayRef>,
    pub kept: BooleanBuffer,
    /// How many rows were left after each filter.
    pub passed: Vec<usize>,
    /// Whether it would have been quicker to take out the rows that an early filter dropped.
    pub was_wasteful: bool,
}

#[derive(Clone)]
#[repr(align(64))]
struct Values([i64; BLOCK_ROWS]);

struct Registers {
    values: Vec<Values>,
    /// For a register of ints, each is at least -2^bits and less than 2^bits.
    bits: Vec<u32>,
    /// In place of the values, for a register of bools.
    masks: Vec<u128>,
    /// For a `Keep`.
    passed: Vec<usize>,
}

/// A column as it is stored.
enum Stored<Narrow, Word, Wide> {
    Dates(Narrow),
    Words(Word),
    Decimals(Wide),
}

type Input = Stored<ScalarBuffer<i32>, ScalarBuffer<i64>, ScalarBuffer<i128>>;
type Output = Stored<Vec<i32>, Vec<i64>, Vec<i128>>;

impl Input {
    fn of(array: &ArrayRef) -> Input {
        let data = array.to_data();
        let (buffer, offset) = (data.buffers()[0].clone(), data.offset());
        match array.data_type() {
            DataType::Date32 => Stored::Dates(ScalarBuffer::new(buffer, offset, array.len())),
            DataType::Decimal128(..) => Stored::Decimals(ScalarBuffer::new(buffer, offset, array.len())),
            _ => Stored::Words(ScalarBuffer::new(buffer, offset, array.len())),
        }
    }

    /// The values after a short last block stay as they were. `None` if a decimal has more than 64 bits.
    #[inline(always)]
    fn load(&self, rows: Range<usize>, into: &mut Values) -> Option<u32> {
        let (mut magnitudes, mut excess) = (0, 0);
        let mut put = |slot: &mut i64, value: i64| {
            *slot = value;
            magnitudes |= magnitude(value);
        };
        match self {
            Stored::Dates(days) => into.0.iter_mut().zip(&days[rows]).for_each(|(slot, &day)| put(slot, day.into())),
            Stored::Words(words) => into.0.iter_mut().zip(&words[rows]).for_each(|(slot, &word)| put(slot, word)),
            Stored::Decimals(decimals) => {
                for (slot, &digits) in into.0.iter_mut().zip(&decimals[rows]) {
                    put(slot, digits as i64);
                    excess |= (digits >> 64) as i64 ^ (digits as i64 >> 63);
                }
            }
        }
        if excess == 0 { Some(bits_of(magnitudes)) } else { None }
    }
}

impl Output {
    fn new(ty: &Type, rows: usize) -> Output {
        match ty {
            Type::Date => Stored::Dates(Vec::with_capacity(rows)),
            Type::Decimal { .. } => Stored::Decimals(Vec::with_capacity(rows)),
            _ => Stored::Words(Vec::with_capacity(rows)),
        }
    }

    #[inline(always)]
    fn append(&mut self, values: &[i64]) {
        match self {
            Stored::Dates(days) => days.extend(values.iter().map(|&day| day as i32)),
            Stored::Words(words) => words.extend_from_slice(values),
            Stored::Decimals(decimals) => decimals.extend(values.iter().map(|&digits| i128::from(digits))),
        }
    }

    fn into_array(self, ty: &Type, rows: usize) -> ArrayRef {
        let buffer = match self {
            Stored::Dates(days) => Buffer::from_vec(days),
            Stored::Words(words) => Buffer::from_vec(words),
            Stored::Decimals(decimals) => Buffer::from_vec(decimals),
        };
        let data = ArrayData::builder(ty.to_arrow()).len(rows).add_buffer(buffer).build();
        make_array(data.expect("the buffer has a value of the type for each row"))
    }
}

#[inline(always)]
fn magnitude(value: i64) -> i64 {
    value ^ (value >> 63)
}

#[inline(always)]
fn bits_of(magnitudes: i64) -> u32 {
    i64::BITS - magnitudes.leading_zeros()
}

impl BlockProgram {
    /// Only the rows `among` can be kept. No input may have a null. `None` if any row might fail.
    pub fn run(&self, inputs: &[ArrayRef], rows: usize, among: Option<&BooleanBuffer>) -> Option<BlockResults> {
        let inputs: Vec<Input> = inputs.iter().map(Input::of).collect();
        let mut outputs: Vec<Output> = self.results.iter().map(|(_, ty)| Output::new(ty, rows)).collect();
        let mut kept = block_masks(among.unwrap_or(&BooleanBuffer::new_set(rows)));
        let mut registers = Registers::new(&self.instructions);
        with_simd!(
            #[inline(always)]
            || {
                for (start, kept) in (0..rows).step_by(BLOCK_ROWS).zip(&mut kept) {
                    let block = start..rows.min(start + BLOCK_ROWS);
                    for (register, instruction) in self.instructions.iter().enumerate() {
                        if *kept == 0 {
                            break;
                        }
                        registers.execute(register, instruction, &inputs, block.clone(), kept)?;
                    }
                    for (output, (register, _)) in outputs.iter_mut().zip(&self.results) {
                        output.append(&registers.values[*register].0[..block.len()]);
                    }
                }
                Some(())
            },
        )?;

        let filters = (0..self.instructions.len()).filter(|&at| matches!(self.instructions[at], Instruction::Keep(_)));
        let is_wasteful = |at: usize| {
            let passed = registers.passed[at];
            passed > 0 && passed * SELECTIVE < rows && self.instructions.len() - at > MAX_INSTRUCTIONS_AFTER_SELECTIVE
        };
        Some(BlockResults {
            outputs: outputs
                .into_iter()
                .zip(&self.results)
                .map(|(output, (_, ty))| output.into_array(ty, rows))
                .collect(),
            kept: BooleanBuffer::new(Buffer::from_vec(kept), 0, rows),
            passed: filters.clone().map(|at| registers.passed[at]).collect(),
            was_wasteful: filters.clone().any(is_wasteful),
        })
    }
}

fn block_masks(mask: &BooleanBuffer) -> Vec<u128> {
    let mut masks = vec![0; mask.len().div_ceil(BLOCK_ROWS)];
    for (position, word) in mask.bit_chunks().iter_padded().take(mask.len().div_ceil(64)).enumerate() {
        masks[position / 2] |= u128::from(word) << (position % 2 * 64);
    }
    masks
}

#[inline(always)]
fn map(out: &mut Values, values: &Values, compute: impl Fn(i64) -> i64) {
    for row in 0..BLOCK_ROWS {
        out.0[row] = compute(values.0[row]);
    }
}

#[inline(always)]
fn zip(out: &mut Values, left: &Values, right: &Values, compute: impl Fn(i64, i64) -> i64) {
    for row in 0..BLOCK_ROWS {
        out.0[row] = compute(left.0[row], right.0[row]);
    }
}

#[inline(always)]
fn zip_floats(out: &mut Values, left: &Values, right: &Values, compute: impl Fn(f64, f64) -> f64) {
    zip(out, left, right, |a, b| compute(float(a), float(b)).to_bits() as i64);
}

#[inline(always)]
fn float(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

#[inline(always)]
fn test(left: &Values, right: &Values, holds: impl Fn(i64, i64) -> bool) -> u128 {
    let mut mask = 0;
    for start in [0, 64] {
        let pairs = left.0[start..start + 64].iter().zip(&right.0[start..start + 64]);
        mask |= u128::from(pack(pairs.map(|(&a, &b)| holds(a, b)))) << start;
    }
    mask
}

#[inline(always)]
fn zero_floats(values: &Values) -> u128 {
    test(values, &Values([0; BLOCK_ROWS]), |a, b| float(a) == float(b))
}

impl Registers {
    fn new(instructions: &[Instruction]) -> Registers {
        let constant =
            |instruction: &Instruction| if let Instruction::Constant(value) = instruction { *value } else { 0 };
        Registers {
            values: instructions.iter().map(|instruction| Values([constant(instruction); BLOCK_ROWS])).collect(),
            bits: instructions.iter().map(|instruction| bits_of(magnitude(constant(instruction)))).collect(),
            masks: vec![0; instructions.len()],
            passed: vec![0; instructions.len()],
        }
    }

    /// A bound grows faster than the values do. This makes it exact again.
    #[inline(always)]
    fn measure(&mut self, register: Register) -> u32 {
        self.bits[register] = bits_of(self.values[register].0.iter().fold(0, |all, &value| all | magnitude(value)));
        self.bits[register]
    }

    #[inline(always)]
    fn fits(&mut self, register: Register, bits: u32) -> bool {
        self.bits[register] <= bits || self.measure(register) <= bits
    }

    #[inline(always)]
    fn execute(
        &mut self,
        out: Register,
        instruction: &Instruction,
        inputs: &[Input],
        rows: Range<usize>,
        kept: &mut u128,
    ) -> Option<()> {
        match *instruction {
            Instruction::Input(position) => self.bits[out] = inputs[position].load(rows, &mut self.values[out])?,
            Instruction::Constant(_) => {}
            Instruction::Int(operator, left, right) => self.int_arithmetic(out, operator, left, right)?,
            Instruction::FloorDivide(value, divisor) => {
                self.divide(out, value, divisor, Divisor::floor_divide_half, Divisor::floor_divide);
                self.bits[out] = self.bits[value];
            }
            Instruction::Modulo(value, divisor) => {
                self.divide(out, value, divisor, Divisor::modulo_half, Divisor::modulo);
                self.bits[out] = bits_of(divisor.value());
            }
            Instruction::Float(operator, left, right) => self.float_arithmetic(out, operator, left, right, *kept)?,
            Instruction::FloatNegate(value) => {
                let (earlier, out) = self.split(out);
                map(out, &earlier[value], |bits| bits ^ i64::MIN);
            }
            Instruction::ToFloat(value) => {
                if !self.fits(value, FLOAT_BITS) {
                    return None;
                }
                // AVX2 cannot convert 64-bit ints. At this size a float's last bit counts 1, so an int can be added to its bits.
                const OFFSET: f64 = (3u64 << FLOAT_BITS) as f64;
                let (earlier, out) = self.split(out);
                map(out, &earlier[value], |int| {
                    (float(int.wrapping_add(OFFSET.to_bits() as i64)) - OFFSET).to_bits() as i64
                });
            }
            Instruction::Compare(relation, left, right) => {
                let (left, right) = (&self.values[left], &self.values[right]);
                self.masks[out] = match relation {
                    Relation::IntEqual => test(left, right, |a, b| a == b),
                    Relation::IntLess => test(left, right, |a, b| a < b),
                    Relation::FloatEqual => test(left, right, |a, b| floats_equal(float(a), float(b))),
                    Relation::FloatLess => test(left, right, |a, b| float_less(float(a), float(b))),
                };
            }
            Instruction::Not(holds) => self.masks[out] = !self.masks[holds],
            Instruction::And(left, right) => self.masks[out] = self.masks[left] & self.masks[right],
            Instruction::Or(left, right) => self.masks[out] = self.masks[left] | self.masks[right],
            Instruction::If(condition, then, otherwise) => self.choose(out, self.masks[condition], then, otherwise),
            Instruction::Keep(holds) => {
                *kept &= self.masks[holds];
                self.passed[out] += kept.count_ones() as usize;
            }
        }
        Some(())
    }

    /// The registers that an instruction may read, and its own.
    #[inline(always)]
    fn split(&mut self, out: Register) -> (&[Values], &mut Values) {
        let (earlier, rest) = self.values.split_at_mut(out);
        (earlier, &mut rest[0])
    }

    #[inline(always)]
    fn int_arithmetic(&mut self, out: Register, operator: IntOperator, left: Register, right: Register) -> Option<()> {
        let bound = |left: u32, right: u32| match operator {
            IntOperator::Add | IntOperator::Subtract => left.max(right) + 1,
            IntOperator::Multiply => left + right + 1,
        };
        if bound(self.bits[left], self.bits[right]) >= i64::BITS
            && bound(self.measure(left), self.measure(right)) >= i64::BITS
        {
            return None;
        }
        self.bits[out] = bound(self.bits[left], self.bits[right]);
        let are_halves = self.bits[left].max(self.bits[right]) <= HALF_BITS;
        let (earlier, out) = self.split(out);
        let (left, right) = (&earlier[left], &earlier[right]);
        match operator {
            IntOperator::Add => zip(out, left, right, i64::wrapping_add),
            IntOperator::Subtract => zip(out, left, right, i64::wrapping_sub),
            IntOperator::Multiply if are_halves => {
                zip(out, left, right, |a, b| i64::from(a as i32) * i64::from(b as i32))
            }
            IntOperator::Multiply => zip(out, left, right, i64::wrapping_mul),
        }
        Some(())
    }

    #[inline(always)]
    fn divide(
        &mut self,
        out: Register,
        value: Register,
        divisor: Divisor,
        of_halves: impl Fn(Divisor, i64) -> i64,
        of_any: impl Fn(Divisor, i64) -> i64,
    ) {
        let are_halves = bits_of(divisor.value()) <= HALF_BITS && self.fits(value, HALF_BITS);
        let (earlier, out) = self.split(out);
        if are_halves {
            map(out, &earlier[value], |value| of_halves(divisor, value));
        } else {
            map(out, &earlier[value], |value| of_any(divisor, value));
        }
    }

    #[inline(always)]
    fn float_arithmetic(
        &mut self,
        out: Register,
        operator: FloatOperator,
        left: Register,
        right: Register,
        kept: u128,
    ) -> Option<()> {
        let (earlier, out) = self.split(out);
        let (left, right) = (&earlier[left], &earlier[right]);
        match operator {
            FloatOperator::Add => zip_floats(out, left, right, |a, b| a + b),
            FloatOperator::Subtract => zip_floats(out, left, right, |a, b| a - b),
            FloatOperator::Multiply => zip_floats(out, left, right, |a, b| a * b),
            FloatOperator::Divide if zero_floats(right) & kept != 0 => return None,
            FloatOperator::Divide => zip_floats(out, left, right, |a, b| a / b),
        }
        Some(())
    }

    #[inline(always)]
    fn choose(&mut self, out: Register, mask: u128, then: Register, otherwise: Register) {
        self.bits[out] = self.bits[then].max(self.bits[otherwise]);
        let (earlier, out) = self.split(out);
        for start in [0, 64] {
            let word = (mask >> start) as u64;
            for bit in 0..64 {
                let (is_set, row) = (((word >> bit) & 1).wrapping_neg() as i64, start + bit);
                out.0[row] = (earlier[then].0[row] & is_set) | (earlier[otherwise].0[row] & !is_set);
            }
        }
    }
}
