use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::Int64Type;

use super::{distinct_counts, extremes, merged, modes, quantiles, totals};
use crate::compute::aggregates::{interpolate, quantile_position};
use crate::data::{Rows, Type};

/// Values, and the starts of the frames of the last of them.
fn random_case(seed: u64) -> (Vec<Option<i64>>, Vec<u32>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let values: Vec<_> = (0..random.usize(1..80)).map(|_| Some(random.i64(-4..6)).filter(|&n| n != 5)).collect();
    let (mut start, mut starts, stillness) = (0, Vec::new(), random.u32(1..30));
    for position in random.u32(0..values.len() as u32)..values.len() as u32 {
        if random.u32(0..stillness) == 0 {
            start = random.u32(start..=position);
        }
        starts.push(start);
    }
    (values, starts)
}

fn frames<'a, T>(values: &'a [T], starts: &'a [u32]) -> impl Iterator<Item = &'a [T]> {
    (values.len() - starts.len()..).zip(starts).map(|(position, &start)| &values[start as usize..=position])
}

#[test]
fn each_kernel_agrees_with_going_through_every_frame() {
    for seed in 0..300 {
        let (values, starts) = random_case(seed);
        let ints: ArrayRef = Arc::new(Int64Array::from(values.clone()));
        let floats: ArrayRef = Arc::new(Float64Array::from_iter(values.iter().map(|value| Some((*value)? as f64))));
        let filled: ArrayRef = Arc::new(Int64Array::from_iter_values(values.iter().map(|value| value.unwrap_or(0))));
        let sums = totals(&filled, &starts).unwrap();
        let (least, greatest) =
            (extremes(&ints, &Type::Int, &starts, false), extremes(&floats, &Type::Float, &starts, true));
        let (counts, thirds) = (distinct_counts(&ints, &Type::Int, &starts), quantiles(&floats, 0.3, &starts));
        let commonest = modes(&ints, &Type::Int, &starts);
        for (at, frame) in frames(&values, &starts).enumerate() {
            let mut sorted: Vec<i64> = frame.iter().flatten().copied().collect();
            sorted.sort();
            assert_eq!(sums.as_primitive::<Int64Type>().value(at), sorted.iter().sum::<i64>());
            assert_eq!(values[least.value(at) as usize], sorted.first().copied());
            assert_eq!(values[greatest.value(at) as usize], sorted.last().copied());
            let runs = || sorted.chunk_by(|a, b| a == b);
            assert_eq!(counts.value(at) as usize, runs().count());
            let mode = runs().rev().max_by_key(|run| run.len()).map(|run| run[0]);
            assert_eq!(commonest.iter().nth(at).unwrap().and_then(|row| values[row as usize]), mode);
            let third = sorted.last().map(|&last| {
                let (below, fraction) = quantile_position(0.3, sorted.len());
                interpolate(sorted[below] as f64, *sorted.get(below + 1).unwrap_or(&last) as f64, fraction)
            });
            assert_eq!(thirds.iter().nth(at).unwrap(), third, "seed {seed}");
        }
    }
}

#[test]
fn merging_keeps_the_order_of_a_frame() {
    let rows_of =
        |texts: Vec<String>| Rows::new(vec![Arc::new(StringViewArray::from_iter_values(&texts))], texts.len());
    let texts_of =
        |rows: &Rows| rows.columns[0].as_string_view().iter().flatten().map(str::to_owned).collect::<Vec<_>>();
    for seed in 0..300 {
        let (values, starts) = random_case(seed);
        let texts: Vec<String> = (0..values.len()).map(|position| format!("{position} ")).collect();
        let concat =
            |a: &Rows, b: &Rows| Ok(rows_of(texts_of(a).into_iter().zip(texts_of(b)).map(|(a, b)| a + &b).collect()));
        let found = merged(&rows_of(texts.clone()), &starts, &concat).unwrap();
        assert_eq!(
            texts_of(&found),
            frames(&texts, &starts).map(|frame| frame.concat()).collect::<Vec<_>>(),
            "seed {seed}"
        );
    }
}
