//! Registers a function, a combiner and a partitioner, and runs a program that uses them on Arrow batches.
//!
//! Run it with `cargo run --example embedding`.

use std::io::Write;
use std::sync::Arc;

use trq::arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray, UInt32Array};
use trq::arrow::compute::binary;
use trq::arrow::datatypes::{DataType, UInt32Type};
use trq::arrow::util::display::array_value_to_string;
use trq::{BoxError, Combiner, Engine};

const PROGRAM: &str = r#"
param smallest: int;

from input("packs")
| filter size >= $smallest
| each shop = try(host(url)) ?? "unknown"
| partition by_initial(shop)
| parallelism_hint 2
| group_by shop
| partition_aggregate packs = count(), unit = gcd(size)
| each partition = partition_index()
| sort shop
"#;

/// The host of each URL. An error needs no row number: trq finds the rows that cause it.
fn host(arguments: &[ArrayRef]) -> Result<ArrayRef, BoxError> {
    let urls = arguments[0].as_string::<i32>().iter().flatten();
    let hosts = urls.map(|url| url.split_once("://").map(|(_, rest)| rest.split('/').next()).ok_or("not a URL"));
    Ok(Arc::new(hosts.collect::<Result<StringArray, _>>()?))
}

/// The greatest common divisor.
struct Gcd;

impl Combiner for Gcd {
    fn zero(&self) -> ArrayRef {
        Arc::new(UInt32Array::from(vec![0]))
    }

    fn init(&self, arguments: &[ArrayRef]) -> Result<ArrayRef, BoxError> {
        Ok(arguments[0].clone())
    }

    fn combine(&self, a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef, BoxError> {
        fn gcd(a: u32, b: u32) -> u32 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        let divisors: UInt32Array = binary(a.as_primitive::<UInt32Type>(), b.as_primitive::<UInt32Type>(), gcd)?;
        Ok(Arc::new(divisors))
    }
}

/// Gives each partition a stretch of the alphabet.
fn by_initial(arguments: &[ArrayRef], partitions: u32) -> Result<UInt32Array, BoxError> {
    let letter = |name: &str| name.bytes().next().unwrap_or_default().clamp(b'a', b'z') - b'a';
    let names = arguments[0].as_string::<i32>().iter().flatten();
    Ok(names.map(|name| u32::from(letter(name)) * partitions / 26).collect())
}

fn packs() -> Result<RecordBatch, BoxError> {
    let urls =
        ["https://beans.example/a", "https://tea.example/b", "https://beans.example/c", "?", "https://tea.example"];
    Ok(RecordBatch::try_from_iter([
        ("url", Arc::new(StringArray::from(urls.to_vec())) as ArrayRef),
        ("size", Arc::new(Int32Array::from(vec![12, 25, 18, 7, 1]))),
    ])?)
}

/// Writes a line for each shop.
pub fn report(out: &mut impl Write) -> Result<(), BoxError> {
    let packs = packs()?;
    let engine = Engine::new()
        .function("host", &[DataType::Utf8], DataType::Utf8, host)
        .combiner("gcd", &[DataType::UInt32], DataType::UInt32, Gcd)
        .partitioner("by_initial", &[DataType::Utf8], by_initial)
        .input("packs", packs.schema())
        .param("smallest", 2);

    engine.compile(PROGRAM)?.feed("packs", [Ok(packs)])?.run_with(|_, rows| {
        for row in 0..rows.num_rows() {
            let cell = |name: &str| array_value_to_string(&rows[name], row);
            let (shop, packs, unit, partition) = (cell("shop")?, cell("packs")?, cell("unit")?, cell("partition")?);
            writeln!(out, "{shop:<14} packs {packs}, unit {unit:>2}, partition {partition}")?;
        }
        Ok(())
    })?;
    Ok(())
}

fn main() -> Result<(), BoxError> {
    report(&mut std::io::stdout())
}
