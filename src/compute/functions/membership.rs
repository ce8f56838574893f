//! `x in list` and `contains(list, x)`.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use foldhash::HashSet;

use super::Argument;
use super::call::{Body, Call, Texts, Values, body, bools};
use super::compare::{Relation, order, relate};
use crate::compute::views::INLINE_BYTES;
use crate::data::{Column, Type, Value};

/// Up to this many constants, a pass over the rows for each is quicker than hashing.
const MAX_PASSES: usize = 6;

/// `needle` and `list` are the positions of the arguments.
pub fn is_in(arguments: &[Argument], needle: usize, list: usize) -> Body {
    let ty = arguments[needle].ty;
    let has_simple_key = !matches!(ty, Type::Bool | Type::List(_) | Type::Record(_));
    let (Some(constant), true) = (arguments[list].constant, has_simple_key) else {
        return body(move |call| search_each_list(call, needle, list));
    };
    let members: Vec<&Value> = constant.parts().iter().filter(|member| !member.is_null()).collect();
    if members.len() > MAX_PASSES {
        let set = MemberSet::of(&Value::array(members, ty));
        return body(move |call| bools(set.contains_each(&call.array(needle))));
    }
    let members: Vec<Column> = members.iter().map(|member| Column::Constant(member.to_array(ty))).collect();
    body(move |call| {
        let needles = Column::Array(call.array(needle));
        let passes = members.iter().map(|member| relate(Relation::Equal, &needles, member, call.rows));
        bools(passes.reduce(|a, b| &a | &b).unwrap_or_else(|| BooleanBuffer::new_unset(call.rows)))
    })
}

fn search_each_list(call: &mut Call, needle: usize, list: usize) -> ArrayRef {
    let (needles, lists) = (&call.arguments[needle], call.lists(list));
    if *lists.elements.data_type() == DataType::Null {
        return bools(BooleanBuffer::new_unset(call.rows));
    }
    let order = order(needles.stored(), lists.elements);
    bools(BooleanBuffer::collect_bool(call.rows, |row| {
        lists.get(row).any(|element| order(needles.index(row), element).is_eq())
    }))
}

#[derive(Default)]
struct MemberSet {
    /// Numbers, and the views of short strings.
    bits: HashSet<u128>,
    long_texts: HashSet<Box<str>>,
}

enum MemberKey<'a> {
    Bits(u128),
    LongText(&'a str),
}

impl MemberSet {
    fn of(members: &ArrayRef) -> MemberSet {
        let mut set = MemberSet::default();
        test_keys(members, |key| match key {
            MemberKey::Bits(bits) => set.bits.insert(bits),
            MemberKey::LongText(text) => set.long_texts.insert(text.into()),
        });
        set
    }

    fn contains_each(&self, needles: &ArrayRef) -> BooleanBuffer {
        test_keys(needles, |key| match key {
            MemberKey::Bits(bits) => self.bits.contains(&bits),
            MemberKey::LongText(text) => self.long_texts.contains(text),
        })
    }
}

/// Calls `test` with a key for each row. Equal values have equal keys.
fn test_keys(array: &ArrayRef, mut test: impl FnMut(MemberKey) -> bool) -> BooleanBuffer {
    fn numbers<T: ArrowNativeType>(array: &ArrayRef, mut test: impl FnMut(T) -> bool) -> BooleanBuffer {
        let values = Values::<T>::of(array).0;
        BooleanBuffer::collect_bool(values.len(), |row| test(values[row]))
    }
    match array.data_type() {
        DataType::Utf8View => {
            let texts = Texts::of(array);
            BooleanBuffer::collect_bool(array.len(), |row| {
                let view = texts.views().get(row);
                test(if view as u32 as usize <= INLINE_BYTES {
                    MemberKey::Bits(view)
                } else {
                    MemberKey::LongText(texts.get(row))
                })
            })
        }
        DataType::Float64 => numbers(array, |value: f64| {
            // Adding zero turns -0.0 into 0.0.
            test(MemberKey::Bits(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as u128))
        }),
        DataType::Date32 => numbers(array, |value: i32| test(MemberKey::Bits(value as u128))),
        DataType::Decimal128(..) => numbers(array, |value: i128| test(MemberKey::Bits(value as u128))),
        _ => numbers(array, |value: i64| test(MemberKey::Bits(value as u128))),
    }
}
