"""Tables of every type, with the values and names that writers and readers get wrong."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from math import inf, nan
from typing import Any

import pyarrow as pa

TIMESTAMP = pa.timestamp("us", "UTC")
DURATION = pa.duration("us")
NESTED = pa.struct([("a b", pa.list_(pa.struct([("é", pa.string()), ("n", pa.int64())]))), ("on", pa.date32())])

TEXTS = [
    *["", " ", " padded ", "NA", "N/A", "NULL", "null", "\\N", "nan", "007", "1.50", "true", "2024-01-31"],
    *['"', '""', 'say "hi"', "'", ",", ";", "\t", "|", "\\", '\\"', "#note", "=1+1", "sep=;", "[1]", '{"a": 1}'],
    *[
        "\n",
        "\r",
        "\r\n",
        "two\nlines",
        "end\n",
        "\0",
        "a\0b",
        "\x1a",
        "\x1b[0m",
        "\x7f",
        "\x85",
        "\u2028",
        "\ufeffmark",
    ],
    *["Zoë", "Zoe\u0308", "東京", "🦀", "\U0010ffff", "long " * 30_000],
]
NAMES = [
    *["Order Date", "a,b", "a;b", "a\tb", 'say "hi"', "two\nlines", "a.b", "#", "1", "null", "from"],
    *["back\\slash", "東京", "🦀", "x" * 1000],
]

COLUMNS: dict[str, tuple[pa.DataType, list[Any]]] = {
    "bool": (pa.bool_(), [True, False]),
    "int": (pa.int64(), [0, -1, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "float": (pa.float64(), [0.0, -0.0, 1.0, 0.1, 1 / 3, 1.234, 1e15, 1e16, 1e21, 5e-324, 1.7976931348623157e308]),
    "float, not finite": (pa.float64(), [1.5, nan, inf, -inf]),
    "decimal": (pa.decimal128(9, 2), [Decimal(text) for text in ["0.00", "-0.05", "2.50", "9999999.99"]]),
    "decimal, 18 digits": (pa.decimal128(18, 3), [Decimal("999999999999999.999"), Decimal("-1.000")]),
    "decimal, 38 digits": (pa.decimal128(38, 0), [Decimal("9" * 38), Decimal("-" + "9" * 38)]),
    "decimal, all fraction": (pa.decimal128(38, 38), [Decimal("0." + "9" * 38), Decimal("-1e-38")]),
    "string": (pa.string(), TEXTS),
    "string of digits": (pa.string(), ["1", "22", "333"]),
    "date": (pa.date32(), [date(2024, 2, 29), date(1969, 12, 31), date(1582, 10, 10), date.min, date.max]),
    "timestamp": (
        TIMESTAMP,
        [
            datetime(2024, 1, 31, tzinfo=UTC),
            datetime(2024, 1, 31, 8, 0, 0, 120_000, UTC),
            datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC),
            datetime(1, 1, 2, tzinfo=UTC),
            datetime(9999, 12, 30, 23, 59, 59, 999_999, UTC),
        ],
    ),
    "duration": (DURATION, [timedelta(seconds=seconds) for seconds in [0, 90, 1.5, -0.25, 1e-6, 86_400 * 400]]),
    "list": (pa.list_(pa.int64()), [[], [None], [1, None, 2**63 - 1]]),
    "list of floats": (pa.list_(pa.float64()), [[1.0, -0.0], [1e21]]),
    "list of strings": (pa.list_(pa.string()), [[], [""], TEXTS[:-1]]),
    "list of lists": (pa.list_(pa.list_(pa.bool_())), [[[]], [None], [[True], [], [None, False]]]),
    "record": (
        NESTED,
        [{"a b": [{"é": '"', "n": 1}, None, {"é": None, "n": None}], "on": date.max}, {"a b": None, "on": None}],
    ),
}

# Text does not tell these from other types, so trq too must be given them.
NEVER_INFERRED = {name for name in COLUMNS if name.startswith(("decimal", "duration", "list", "record", "string of"))}


def tables() -> dict[str, pa.Table]:
    """Each type beside a second field and alone, since a row of one null is a blank line of CSV."""
    found = {}
    for name, (kind, values) in COLUMNS.items():
        column = pa.array([None, *values, None], kind)
        found[name] = pa.table({"id": pa.array(range(len(column))), "value": column})
        found[f"{name}; alone"] = pa.table({"value": column})
    found["names"] = pa.table({name: [1, 2] for name in NAMES})
    found["name like a directive"] = pa.table({"sep=;": ["a", "b"]})
    found["padded name"] = pa.table({" padded ": [1, 2], "id": [1, 2]})
    found["no rows"] = found["string"].slice(0, 0)
    found["several row groups"] = pa.table({"id": range(140_000), "value": [f"{n % 7}\n" for n in range(140_000)]})
    return found
