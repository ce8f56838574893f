//! `count_distinct` and `approx_distinct`.

use arrow::array::{Array, ArrayRef};

use super::definition::{AggregateDef, AggregateProperties, Holistic, Sliding, list_of_values};
use super::{Accumulator, Groups, elements_by_group, grow_to, int_array, ints, sampled_bytes, take_all};
use crate::compute::groups::GroupTable;
use crate::compute::hash::hash_rows;
use crate::compute::select;
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&COUNT_DISTINCT, &APPROX_DISTINCT];

pub static COUNT_DISTINCT: AggregateDef = AggregateDef {
    name: "count_distinct",
    usage: &["count_distinct(x)"],
    help: "The number of different values.",
    arity: 1..=1,
    signature: |_| Ok(Type::Int),
    depends_on_order: false,
    partial_fields: list_of_values,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(CountDistinct::new(arguments[0].clone())),
    properties: AggregateProperties {
        holistic: Some(Holistic::CountDistinct),
        sliding: Sliding::CountDistinct,
        ..AggregateProperties::DEFAULT
    },
};

pub static APPROX_DISTINCT: AggregateDef = AggregateDef {
    name: "approx_distinct",
    usage: &["approx_distinct(x)"],
    help: "An estimate of the number of different values, with a standard error of 0.8%, in bounded memory.",
    arity: 1..=1,
    signature: |_| Ok(Type::Int),
    depends_on_order: false,
    partial_fields: |_| {
        vec![Field::new("hashes", Type::list(Type::Int)), Field::new("registers", Type::list(Type::Int))]
    },
    partial_from_result: None,
    accumulator: |_, _| Box::new(ApproxDistinct::default()),
    properties: AggregateProperties { sliding: Sliding::CountDistinct, ..AggregateProperties::DEFAULT },
};

/// Keeps each pair of a group and a value once.
struct CountDistinct {
    ty: Type,
    pairs: GroupTable,
    counts: Vec<i64>,
    pair_ids: Vec<u32>,
}

impl CountDistinct {
    fn new(ty: Type) -> CountDistinct {
        CountDistinct { pairs: GroupTable::new(&[Type::Int, ty.clone()]), ty, counts: Vec::new(), pair_ids: Vec::new() }
    }

    fn add(&mut self, groups: &[u32], group_count: usize, values: ArrayRef) {
        // Ids count up in the order that pairs are first seen, so a new pair has the next id.
        let mut next_new = self.pairs.len() as u32;
        let group_column = int_array(groups.iter().map(|&group| group.into()).collect());
        self.pairs.assign(&[group_column, values], groups.len(), &mut self.pair_ids);
        let counts = grow_to(&mut self.counts, group_count);
        for (&group, &pair) in groups.iter().zip(&self.pair_ids) {
            if pair == next_new {
                next_new += 1;
                counts[group as usize] += 1;
            }
        }
    }
}

impl Accumulator for CountDistinct {
    fn extra_bytes(&self) -> usize {
        self.pairs.bytes()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        match arguments[0].logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            None => self.add(groups.ids, groups.count, arguments[0].clone()),
            Some(nulls) => {
                let ids: Vec<u32> = nulls.valid_indices().map(|row| groups.ids[row]).collect();
                self.add(&ids, groups.count, select::take(&arguments[0], &select::indices_of(nulls.inner())));
            }
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (values, ids) = elements_by_group(groups, &partial[0]);
        self.add(&ids, groups.count, values);
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        // The table is freed before the lists are made, since both are as large as the values.
        let pairs = std::mem::replace(&mut self.pairs, GroupTable::new(&[])).into_keys();
        let groups: Vec<u32> = ints(&pairs[0]).iter().map(|&group| group as u32).collect();
        Ok(vec![select::lists_by_group(&pairs[1], &groups, group_count, &self.ty)])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(int_array(take_all(&mut self.counts, group_count)))
    }
}

/// HyperLogLog with 2^14 registers has a standard error of 0.8%.
const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
/// Up to this many hashes are kept as they are, so that a small group is small, and exact.
const MAX_HASHES: usize = 512;

/// It depends only on the set of values seen, so threads and partitions do not change the estimate.
#[derive(Clone, Default)]
struct HyperLogLog {
    /// Sorted. Empty once there are registers.
    hashes: Vec<u64>,
    registers: Vec<u8>,
}

impl HyperLogLog {
    fn add(&mut self, hash: u64) {
        if !self.registers.is_empty() {
            let rank = (hash << INDEX_BITS).leading_zeros().min(RANK_BITS as u32) as u8 + 1;
            let register = &mut self.registers[(hash >> RANK_BITS) as usize];
            *register = rank.max(*register);
        } else if let Err(position) = self.hashes.binary_search(&hash) {
            self.hashes.insert(position, hash);
            if self.hashes.len() > MAX_HASHES {
                self.use_registers();
            }
        }
    }

    fn use_registers(&mut self) {
        self.registers.resize(REGISTERS, 0);
        std::mem::take(&mut self.hashes).into_iter().for_each(|hash| self.add(hash));
    }

    /// Ertl's estimator, which needs no table of corrections. Its term for full registers matters only near 2^64
    /// values.
    fn estimate(&self) -> i64 {
        if self.registers.is_empty() {
            return self.hashes.len() as i64;
        }
        let size = REGISTERS as f64;
        let filled: f64 = self.registers.iter().filter(|&&rank| rank > 0).map(|&rank| 0.5f64.powi(rank.into())).sum();
        let empty_share = self.registers.iter().filter(|&&rank| rank == 0).count() as f64 / size;
        let sigma = empty_share + (1..30).map(|k| empty_share.powi(1 << k) * 2f64.powi(k - 1)).sum::<f64>();
        (size * size / (2.0 * std::f64::consts::LN_2) / (filled + size * sigma)).round() as i64
    }
}

#[derive(Default)]
struct ApproxDistinct(Vec<HyperLogLog>);

impl Accumulator for ApproxDistinct {
    fn extra_bytes(&self) -> usize {
        sampled_bytes(&self.0, |sketch| size_of::<u64>() * sketch.hashes.capacity() + sketch.registers.len())
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let (sketches, nulls) = (grow_to(&mut self.0, groups.count), arguments[0].logical_nulls());
        for (row, hash) in hash_rows(arguments, groups.ids.len()).into_iter().enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                sketches[groups.ids[row] as usize].add(hash);
            }
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let sketches = grow_to(&mut self.0, groups.count);
        let (hashes, owners) = elements_by_group(groups, &partial[0]);
        for (&hash, group) in ints(&hashes).iter().zip(owners) {
            sketches[group as usize].add(hash as u64);
        }
        // Registers are stored eight to an int.
        let (packed, owners) = elements_by_group(groups, &partial[1]);
        for (packed, owner) in ints(&packed).chunks(REGISTERS / 8).zip(owners.chunks(REGISTERS / 8)) {
            let sketch = &mut sketches[owner[0] as usize];
            sketch.use_registers();
            let ranks = packed.iter().flat_map(|word| word.to_le_bytes());
            for (register, rank) in sketch.registers.iter_mut().zip(ranks) {
                *register = rank.max(*register);
            }
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let sketches = take_all(&mut self.0, group_count);
        let lists = |words_of: fn(&HyperLogLog) -> Vec<i64>| {
            let (mut words, mut groups) = (Vec::new(), Vec::new());
            for (group, sketch) in (0u32..).zip(&sketches) {
                words.extend(words_of(sketch));
                groups.resize(words.len(), group);
            }
            select::lists_by_group(&int_array(words), &groups, group_count, &Type::Int)
        };
        Ok(vec![
            lists(|sketch| sketch.hashes.iter().map(|&hash| hash as i64).collect()),
            lists(|sketch| sketch.registers.as_chunks().0.iter().map(|&ranks| i64::from_le_bytes(ranks)).collect()),
        ])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(int_array(take_all(&mut self.0, group_count).iter().map(HyperLogLog::estimate).collect()))
    }
}
