"""Nexmark: checks trq and Flink SQL against DuckDB, and races them. It needs Cargo and a JDK, 17 or later.

`events` makes the files, `queries` reads the programs and their SQL from bench/nexmark, `flink` keeps a cluster up,
`checking` compares the answers, and `racing` is the part of the report.
"""
