"""Races trq against DuckDB, Polars and DataFusion.

`workloads`, `tpch` and `tpch_polars` list the queries, and `datasets` makes their files. `long_programs` writes the
programs that time the compiler. `engines` runs a query once, `measure` takes turns and compares the answers, and
`report` has a function for each part of the output. More parts are in `costs`, `nexmark`, `processes`, `race`,
`services`, `spilling`, `state` and `storm`, some of which race whole commands with `usage`.
`round_trip` is a check of its own, and `soak` is `bench/soak`.
"""
