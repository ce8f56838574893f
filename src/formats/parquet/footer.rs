//! Reads a file's footer, and mends the slips of old writers that other readers pass over.
//!
//! - A writer may state 0 rows for the file, and the true numbers for its row groups.
//! - It may state the offset 0 for a dictionary page that is not there.
//! - The first releases of parquet-mr left the header of a dictionary page out of its chunk's size.
//! - Dremio gave a field of its own the number that the format has since given to the length of a Bloom filter.

use std::ops::Range;

use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
    RowGroupMetaData,
};
use parquet::file::reader::Length;

use super::PARQUET;
use crate::formats::columnar::Failure;
use crate::formats::columnar::bytes::FileBytes;

pub fn read(file: &FileBytes) -> Result<ParquetMetaData, Failure> {
    // Nothing reads these, and they take two allocations for each chunk.
    let options = ParquetMetaDataOptions::new().with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let mut reader = ParquetMetaDataReader::new().with_metadata_options(Some(options));
    let stated = match reader.try_parse(file).and_then(|()| reader.finish()) {
        Ok(metadata) => metadata,
        Err(error) => read_without_late_fields(file).ok_or(error)?,
    };
    let about = stated.file_metadata().clone();
    let mut groups = stated.into_builder().take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    if about.created_by() == Some("parquet-mr") {
        let footer_start = file.len().saturating_sub(reader.metadata_size().unwrap_or(0) as u64);
        close_gaps(&mut groups, footer_start as i64)?;
    }
    let about = FileMetaData::new(
        about.version(),
        groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows())),
        about.created_by().map(String::from),
        about.key_value_metadata().cloned(),
        about.schema_descr_ptr(),
        about.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(about, groups))
}

/// Makes each chunk reach the next, where no more than a page's header lies between them.
fn close_gaps(groups: &mut [RowGroupMetaData], footer_start: i64) -> Result<(), Failure> {
    const MAX_HEADER_BYTES: i64 = 100;
    let mut next_start = footer_start;
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).rev() {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let size = next_start.saturating_sub(start);
        if (1..=MAX_HEADER_BYTES).contains(&size.saturating_sub(chunk.compressed_size())) {
            *chunk = chunk.clone().into_builder().set_total_compressed_size(size).build()?;
        }
        next_start = start;
    }
    Ok(())
}

/// Thrift's own readers skip a field whose type is not the expected one, but the library fails. So this cuts the fields from
/// [`FIRST_LATE_FIELD`] on out of each column's metadata. None of them is needed to read the column.
fn read_without_late_fields(file: &FileBytes) -> Option<ParquetMetaData> {
    let end = file.len().checked_sub(8)?;
    let tail = file.read(end, 8).ok()?;
    let len = u32::from_le_bytes(tail.strip_suffix(PARQUET.magic)?.try_into().ok()?);
    let footer = file.read(end.checked_sub(len.into())?, len as usize).ok()?;
    let mut walker = ThriftWalker { bytes: &footer, at: 0, path: Vec::new(), late_fields: Vec::new() };
    walker.skip_struct(0)?;
    let (mut kept, mut from) = (Vec::new(), 0);
    for late in walker.late_fields {
        kept.extend_from_slice(&footer[from..late.start]);
        from = late.end;
    }
    kept.extend_from_slice(&footer[from..]);
    ParquetMetaDataReader::decode_metadata(&kept).ok()
}

/// The numbers of the fields `row_groups`, `columns` and `meta_data`, which lead to a column's metadata.
const COLUMN_METADATA_PATH: [u64; 3] = [4, 1, 3];
const FIRST_LATE_FIELD: u64 = 14;
const MAX_DEPTH: usize = 32;

/// Goes through Thrift's compact encoding. Each method gives `None` if the bytes are not that.
struct ThriftWalker<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The numbers of the fields that lead to the current struct.
    path: Vec<u64>,
    late_fields: Vec<Range<usize>>,
}

impl ThriftWalker<'_> {
    fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(byte)
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn skip_struct(&mut self, depth: usize) -> Option<()> {
        let (mut number, mut late_start) = (0u64, None);
        loop {
            let start = self.at;
            let header = self.byte()?;
            if header == 0 {
                self.late_fields.extend(late_start.map(|late_start| late_start..start));
                return Some(());
            }
            number = match header >> 4 {
                0 => self.varint()? >> 1,
                step => number.checked_add(step.into())?,
            };
            if self.path == COLUMN_METADATA_PATH && number >= FIRST_LATE_FIELD {
                late_start.get_or_insert(start);
            }
            // A bool is in its field's header.
            if !matches!(header & 0xf, 1 | 2) {
                self.path.push(number);
                self.skip_value(header & 0xf, depth + 1)?;
                self.path.pop();
            }
        }
    }

    fn skip_value(&mut self, kind: u8, depth: usize) -> Option<()> {
        const BOOL_OR_BYTE: Range<u8> = 1..4;
        const INTEGER: Range<u8> = 4..7;
        const DOUBLE: u8 = 7;
        const BINARY: u8 = 8;
        const LIST: u8 = 9;
        const STRUCT: u8 = 12;
        match kind {
            _ if depth > MAX_DEPTH => None,
            _ if BOOL_OR_BYTE.contains(&kind) => self.skip_bytes(1),
            _ if INTEGER.contains(&kind) => self.varint().map(drop),
            DOUBLE => self.skip_bytes(8),
            BINARY => self.varint().and_then(|len| self.skip_bytes(len)),
            LIST => {
                let header = self.byte()?;
                let len = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
                (0..len).try_for_each(|_| self.skip_value(header & 0xf, depth + 1))
            }
            STRUCT => self.skip_struct(depth),
            _ => None,
        }
    }

    fn skip_bytes(&mut self, len: u64) -> Option<()> {
        self.at = self.at.checked_add(len.try_into().ok()?)?;
        if self.at <= self.bytes.len() { Some(()) } else { None }
    }
}
