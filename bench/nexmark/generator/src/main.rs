//! `nexmark-generator DIRECTORY EVENTS BID_FILES` writes Nexmark's events as CSV with no header. No value needs quotes.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

/// The start of 2024 in milliseconds. The crate's default is the clock, which would make each set of files different.
const START: u64 = 1_704_067_200_000;
const SIDE_INPUT_KEYS: u64 = 10_000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [directory, events, bid_files] = arguments.as_slice() else {
        return Err("usage: nexmark-generator DIRECTORY EVENTS BID_FILES".into());
    };
    let directory = Path::new(directory);
    fs::create_dir_all(directory.join("bids"))?;
    write_events(directory, events.parse()?, bid_files.parse()?)?;
    write_side_input(directory)?;
    Ok(())
}

fn create(directory: &Path, name: &str) -> io::Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(1 << 20, File::create(directory.join(name))?))
}

/// The files of bids follow one another in time. Bids of one millisecond share a file, so ties have one order.
fn write_events(directory: &Path, events: usize, bid_files: u64) -> io::Result<()> {
    let generator = EventGenerator::new(NexmarkConfig { base_time: START, ..NexmarkConfig::default() });
    let span = generator.clone().with_offset(events as u64).timestamp() - START + 1;
    let mut people = create(directory, "people.csv")?;
    let mut auctions = create(directory, "auctions.csv")?;
    let mut bids = create(directory, "bids/0000.csv")?;
    let mut open_file = 0;
    for event in generator.take(events) {
        match event {
            Event::Person(p) => writeln!(
                people,
                "{},{},{},{},{},{},{},{}",
                p.id, p.name, p.email_address, p.credit_card, p.city, p.state, p.date_time, p.extra
            )?,
            Event::Auction(a) => writeln!(
                auctions,
                "{},{},{},{},{},{},{},{},{},{}",
                a.id,
                a.item_name,
                a.description,
                a.initial_bid,
                a.reserve,
                a.date_time,
                a.expires,
                a.seller,
                a.category,
                a.extra
            )?,
            Event::Bid(b) => {
                let file = (b.date_time - START) * bid_files / span;
                if file != open_file {
                    bids.flush()?;
                    bids = create(directory, &format!("bids/{file:04}.csv"))?;
                    open_file = file;
                }
                writeln!(
                    bids,
                    "{},{},{},{},{},{},{}",
                    b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra
                )?
            }
        }
    }
    people.flush()?;
    auctions.flush()?;
    bids.flush()
}

fn write_side_input(directory: &Path) -> io::Result<()> {
    let mut out = create(directory, "side_input.csv")?;
    for key in 0..SIDE_INPUT_KEYS {
        writeln!(out, "{key},label-{key}")?;
    }
    out.flush()
}
