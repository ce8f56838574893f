"""Suites of queries that nobody tuned trq for: `clickbench`, `h2o` and `ordinary`, which `racing` runs with TPC-H.

`hits` and `hits_text` make the table of `clickbench`. `fusion` races trq against itself without `fuse_local`, and
`bounds` profiles it.
"""
