//! Faults: json_and_parquet.
