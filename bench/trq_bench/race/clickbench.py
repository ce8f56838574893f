"""The 43 questions of ClickBench, numbered from 0, on generated data. The results are not official ClickBench results.

Where a limit could cut through ties, every engine also sorts by the group's keys, or by `WatchID`. That would change
what Q17 and Q24 ask, so only their numbers of rows are compared. Offsets and least counts shrink with the table.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import NamedTuple

import polars as pl
from polars import col

from ..workloads import Workload
from . import hits
from .query import Query, scan, top, workload

ORIGINAL_ROWS = 100_000_000
UNDETERMINED = ["clickbench-q17", "clickbench-q24"]
HOST = r"^https?://(?:www\.)?([^/]+)/.*$"


class Term(NamedTuple):
    """An expression in the words of each engine."""

    trq: str
    sql: str
    polars: pl.Expr


# The keys of a group, or its aggregates, by name.
Terms = dict[str, Term]


def fields(*names: str) -> Terms:
    return {name: Term(name, name, col(name)) for name in names}


def total(name: str) -> Term:
    return Term(f"sum({name})", f"sum({name})", col(name).sum())


def mean(name: str) -> Term:
    return Term(f"avg({name})", f"avg({name})", col(name).mean())


def least(name: str) -> Term:
    return Term(f"min({name})", f"min({name})", col(name).min())


def distinct(name: str) -> Term:
    return Term(f"count_distinct({name})", f"count(DISTINCT {name})", col(name).n_unique())


def mean_length(name: str) -> Term:
    return Term(f"avg(byte_length({name}))", f"avg(strlen({name}))", col(name).str.len_bytes().mean())


def plus(name: str, number: int) -> Term:
    text = f"{name} {'-' if number < 0 else '+'} {abs(number)}"
    return Term(text, text, col(name) + number)


def equals(name: str, number: int) -> Term:
    return Term(f"{name} == {number}", f"{name} = {number}", col(name) == number)


def not_zero(name: str) -> Term:
    return Term(f"{name} != 0", f"{name} <> 0", col(name) != 0)


def not_empty(name: str) -> Term:
    return Term(f'{name} != ""', f"{name} <> ''", col(name) != "")


def contains(name: str, part: str) -> Term:
    return Term(f'contains({name}, "{part}")', f"{name} LIKE '%{part}%'", col(name).str.contains(part, literal=True))


def lacks(name: str, part: str) -> Term:
    found = contains(name, part)
    return Term(f"not {found.trq}", found.sql.replace("LIKE", "NOT LIKE"), ~found.polars)


def site_views(first_day: int, last_day: int) -> list[Term]:
    """One site's views on some days of the month, without reloads."""
    first, last = date(2013, 7, first_day), date(2013, 7, last_day)
    days = Term(
        f'EventDate >= "{first}" and EventDate <= "{last}"',
        f"EventDate >= DATE '{first}' AND EventDate <= DATE '{last}'",
        col("EventDate").is_between(first, last),
    )
    return [equals("CounterID", hits.SITE), days, equals("IsRefresh", 0)]


def start(where: list[Term]) -> Query:
    """The rows that pass the filters. Its SQL lacks the `SELECT`."""
    if not where:
        return Query("from hits", "FROM hits", partial(scan, table="hits"))
    return Query(
        f"from hits\n| filter {' and '.join(term.trq for term in where)}",
        f"FROM hits WHERE {' AND '.join(term.sql for term in where)}",
        lambda path: scan(path, "hits").filter(term.polars for term in where),
    )


def extend(query: Query, trq: str, sql: str, polars: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Query:
    """In `sql`, `{}` stands for the SQL so far."""
    return Query(f"{query.trq}\n| {trq}", sql.format(query.sql), lambda path: polars(query.polars(path)))


def in_trq(terms: Terms) -> str:
    return ", ".join(name if name == term.trq else f"{name} = {term.trq}" for name, term in terms.items())


def in_sql(terms: Terms) -> str:
    return ", ".join(name if name == term.sql else f"{term.sql} AS {name}" for name, term in terms.items())


def in_polars(terms: Terms) -> list[pl.Expr]:
    return [term.polars.alias(name) for name, term in terms.items()]


def aggregate(items: Terms, *where: Term) -> Query:
    trq, sql = f"aggregate {in_trq(items)}", f"SELECT {in_sql(items)} {{}}"
    return extend(start(list(where)), trq, sql, lambda frame: frame.select(in_polars(items)))


def group(keys: Terms, items: Terms, *where: Term) -> Query:
    return extend(
        start(list(where)),
        f"group_by {in_trq(keys)}\n| aggregate {in_trq(items)}",
        f"SELECT {in_sql(keys | items)} {{}} GROUP BY {', '.join(str(n + 1) for n in range(len(keys)))}",
        lambda frame: frame.group_by(in_polars(keys)).agg(in_polars(items)),
    )


def first(query: Query, keys: str, count: int = 10, offset: int = 0) -> Query:
    trq = f"sort {keys}\n| skip {offset}\n| take {count}" if offset else f"take {count} by {keys}"
    sql = f"{{}} ORDER BY {keys} LIMIT {count}" + (f" OFFSET {offset}" if offset else "")
    return extend(query, trq, sql, lambda frame: top(frame, keys, count, offset))


def commonest(keys: Terms, items: Terms, *where: Term, offset: int = 0) -> Query:
    """The ten groups with the highest `n`."""
    return first(group(keys, items, *where), ", ".join(["n desc", *keys]), offset=offset)


def longest(keys: Terms, name: str, more: Terms, least_count: int) -> Query:
    """The 25 large groups in which a string is longest on average."""
    groups = group(keys, {"bytes": mean_length(name), **COUNT, **more}, not_empty(name))
    having = f"{{}} HAVING count(*) > {least_count}"
    large = extend(groups, f"filter n > {least_count}", having, lambda frame: frame.filter(col("n") > least_count))
    return first(large, ", ".join(["bytes desc", *keys]), 25)


def project(query: Query, name: str) -> Query:
    return extend(query, f"project {name}", f"SELECT {name} {{}}", lambda frame: frame.select(name))


COUNT = {"n": Term("count()", "count(*)", pl.len())}
USERS = {"n": distinct("UserID")}
WIDTH = {"width": mean("ResolutionWidth")}
ADVERTS = {"adverts": total("AdvEngineID")}
RELOADS = {**COUNT, "reloads": total("IsRefresh"), **WIDTH}
SEARCHED = not_empty("SearchPhrase")
COUNTED = equals("DontCountHits", 0)
GOOGLE = contains("URL", "google")
LAST_DAY = Term("max(EventDate)", "max(EventDate)", col("EventDate").max())
MINUTE = Term("minute(EventTime)", "extract(minute FROM EventTime)", col("EventTime").dt.minute())
WHOLE_MINUTE = Term("truncate(EventTime, 1m)", "date_trunc('minute', EventTime)", col("EventTime").dt.truncate("1m"))
FROM_LINKS = Term("TraficSourceID in [-1, 6]", "TraficSourceID IN (-1, 6)", col("TraficSourceID").is_in([-1, 6]))
REFERER_HOST = Term(
    f'replace_all(Referer, r"{HOST}", "$1")',
    rf"regexp_replace(Referer, '{HOST.replace('$', '$$')}', '\1')",
    col("Referer").str.replace(HOST, "$1"),
)
PLAIN_REFERER = Term(
    'if SearchEngineID == 0 and AdvEngineID == 0 then Referer else ""',
    "CASE WHEN SearchEngineID = 0 AND AdvEngineID = 0 THEN Referer ELSE '' END",
    pl.when(SearchEngineID=0, AdvEngineID=0).then("Referer").otherwise(pl.lit("")),
)


@cache
def queries(rows: int) -> dict[str, Query]:
    def scaled(number: int) -> int:
        return number * rows // ORIGINAL_ROWS

    phrase, url, month = fields("SearchPhrase"), fields("URL"), site_views(1, 31)
    user_phrase = fields("UserID", "SearchPhrase")
    engines = group(fields("AdvEngineID"), COUNT, not_zero("AdvEngineID"))
    widths = {f"sum{n}": plus("ResolutionWidth", n) for n in range(1, 90)}
    sums = {name: Term(f"sum({it.trq})", f"sum({it.sql})", it.polars.sum()) for name, it in widths.items()}
    sources = fields("TraficSourceID", "SearchEngineID", "AdvEngineID") | {"origin": PLAIN_REFERER} | url
    numbered = {
        0: aggregate(COUNT),
        1: aggregate(COUNT, not_zero("AdvEngineID")),
        2: aggregate(ADVERTS | COUNT | WIDTH),
        3: aggregate({"mean": mean("UserID")}),
        4: aggregate(USERS),
        5: aggregate({"n": distinct("SearchPhrase")}),
        6: aggregate({"first_day": least("EventDate"), "last_day": LAST_DAY}),
        7: extend(
            engines,
            "sort n desc, AdvEngineID",
            "{} ORDER BY n DESC, AdvEngineID",
            lambda frame: frame.sort("n", "AdvEngineID", descending=[True, False]),
        ),
        8: commonest(fields("RegionID"), USERS),
        9: commonest(fields("RegionID"), ADVERTS | COUNT | WIDTH | {"users": distinct("UserID")}),
        10: commonest(fields("MobilePhoneModel"), USERS, not_empty("MobilePhoneModel")),
        11: commonest(fields("MobilePhone", "MobilePhoneModel"), USERS, not_empty("MobilePhoneModel")),
        12: commonest(phrase, COUNT, SEARCHED),
        13: commonest(phrase, USERS, SEARCHED),
        14: commonest(fields("SearchEngineID", "SearchPhrase"), COUNT, SEARCHED),
        15: commonest(fields("UserID"), COUNT),
        16: commonest(user_phrase, COUNT),
        17: extend(group(user_phrase, COUNT), "take 10", "{} LIMIT 10", lambda frame: frame.head(10)),
        18: commonest(fields("UserID") | {"m": MINUTE} | phrase, COUNT),
        19: project(start([equals("UserID", hits.USER)]), "UserID"),
        20: aggregate(COUNT, GOOGLE),
        21: commonest(phrase, {"first_url": least("URL")} | COUNT, GOOGLE, SEARCHED),
        22: commonest(
            phrase,
            {"first_url": least("URL"), "first_title": least("Title"), **COUNT, "users": distinct("UserID")},
            *(contains("Title", "Google"), lacks("URL", ".google."), SEARCHED),
        ),
        23: first(replace(found := start([GOOGLE]), sql=f"SELECT * {found.sql}"), "EventTime, WatchID"),
        24: project(first(start([SEARCHED]), "EventTime"), "SearchPhrase"),
        25: project(first(start([SEARCHED]), "SearchPhrase"), "SearchPhrase"),
        26: project(first(start([SEARCHED]), "EventTime, SearchPhrase"), "SearchPhrase"),
        27: longest(fields("CounterID"), "URL", {}, scaled(100_000)),
        28: longest({"host": REFERER_HOST}, "Referer", {"first_referer": least("Referer")}, scaled(100_000)),
        29: aggregate({"sum0": total("ResolutionWidth")} | sums),
        30: commonest(fields("SearchEngineID", "ClientIP"), RELOADS, SEARCHED),
        31: commonest(fields("WatchID", "ClientIP"), RELOADS, SEARCHED),
        32: commonest(fields("WatchID", "ClientIP"), RELOADS),
        33: commonest(url, COUNT),
        34: first(group({"one": Term("1", "1", pl.lit(1))} | url, COUNT), "n desc, URL"),
        35: first(
            group(fields("ClientIP") | {f"less{n}": plus("ClientIP", -n) for n in [1, 2, 3]}, COUNT), "n desc, ClientIP"
        ),
        36: commonest(url, COUNT, *month, COUNTED, not_empty("URL")),
        37: commonest(fields("Title"), COUNT, *month, COUNTED, not_empty("Title")),
        38: commonest(url, COUNT, *month, not_zero("IsLink"), equals("IsDownload", 0), offset=scaled(1000)),
        39: commonest(sources, COUNT, *month, offset=scaled(1000)),
        40: commonest(
            fields("URLHash", "EventDate"),
            COUNT,
            *(*month, FROM_LINKS, equals("RefererHash", hits.FRONT_PAGE_HASH)),
            offset=scaled(100),
        ),
        41: commonest(
            fields("WindowClientWidth", "WindowClientHeight"),
            COUNT,
            *(*month, COUNTED, equals("URLHash", hits.FRONT_PAGE_HASH)),
            offset=scaled(10_000),
        ),
        42: first(group({"m": WHOLE_MINUTE}, COUNT, *site_views(14, 15), COUNTED), "m", offset=scaled(1000)),
    }
    return {f"clickbench-q{number}": query for number, query in numbered.items()}


def workloads(rows: int) -> list[Workload]:
    plain = [workload(partial(queries, rows), name, hits.dataset(rows), ["hits"]) for name in queries(rows)]
    return [replace(it, is_ordered=True, is_determined=it.name not in UNDETERMINED) for it in plain]
