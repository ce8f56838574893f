"""Checks that what trq writes reads back the same in trq, DuckDB and pyarrow.

`cases` has the tables, `readers` reads a file with each engine, and `__main__` has trq write every table in every
format and compares the values.
"""
