"""Seeded data, made on first use."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import polars as pl

SEED = 1
MB = 1_000_000


class Data(Protocol):
    def ensure(self, directory: Path) -> Path: ...


@dataclass(frozen=True)
class Dataset:
    file_name: str
    write: Callable[[BinaryIO], None]

    def ensure(self, directory: Path) -> Path:
        """The file's path. It is made if it is not there, and appears only when it is whole."""
        path = directory / self.file_name
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            directory.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{path.name}.partial")
            try:
                with unfinished.open("wb") as out:
                    self.write(out)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
        return path


@dataclass(frozen=True)
class Directory:
    name: str
    write: Callable[[Path], None]

    def ensure(self, directory: Path) -> Path:
        path = directory / self.name
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=directory) as scratch:
                unfinished = Path(scratch) / path.name
                unfinished.mkdir()
                self.write(unfinished)
                unfinished.replace(path)
        return path


@dataclass(frozen=True)
class TpchTables:
    """A directory with a Parquet file for each table."""

    scale: float

    def ensure(self, directory: Path) -> Path:
        return Directory(f"tpch-{self.scale:g}", self.write).ensure(directory)

    def write(self, directory: Path) -> None:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "--quiet", "-s", str(self.scale), "-o", directory], check=True)


@dataclass(frozen=True)
class Payments:
    """A directory of Parquet files: payments in order of time, and the tables that they are joined to."""

    rows: int

    def ensure(self, directory: Path) -> Path:
        path = directory / f"payments-{self.rows}"
        for name, make in {"payments": payments, "rates": rates, "bands": bands, "refunds": refunds}.items():
            Dataset(f"{name}.parquet", partial(write_table, make, self.rows)).ensure(path)
        return path


def write_table(make: Callable[[np.random.Generator, int], pl.DataFrame], rows: int, out: BinaryIO) -> None:
    make(np.random.default_rng([SEED, *make.__name__.encode()]), rows).write_parquet(out, compression="snappy")


def rising_times(random: np.random.Generator, count: int) -> pl.Series:
    """No two are the same, and they span about a day."""
    gaps = random.integers(1, 2 * 86_400_000_000 // count, count)
    return pl.Series(1_704_067_200_000_000 + gaps.cumsum()).cast(pl.Datetime("us", "UTC"))


def payments(random: np.random.Generator, count: int) -> pl.DataFrame:
    """Each account has about 100."""
    columns = {"id": np.arange(count), "account": random.integers(0, count // 100, count)}
    columns |= {"amount": random.integers(1, 100_000, count), "address": random.integers(0, 2**32, count)}
    return pl.DataFrame(columns).with_columns(paid_at=rising_times(random, count))


def rates(random: np.random.Generator, payment_count: int) -> pl.DataFrame:
    """Each account's rate changes about 50 times."""
    count = payment_count // 2
    columns = {"account": random.integers(0, payment_count // 100, count), "rate": random.integers(1, 1000, count)}
    return pl.DataFrame(columns).with_columns(set_at=rising_times(random, count))


def bands(random: np.random.Generator, payment_count: int) -> pl.DataFrame:
    """Ranges of addresses, which cover half of them."""
    edges = np.sort(random.integers(0, 2**32, 2 * (payment_count // 100)))
    return pl.DataFrame({"low": edges[::2], "high": edges[1::2], "region": random.integers(0, 200, len(edges) // 2)})


def refunds(random: np.random.Generator, payment_count: int) -> pl.DataFrame:
    """Of about a fifth of the payments, in no order."""
    return pl.DataFrame({"id": random.integers(0, payment_count, payment_count // 4)})


def vocabulary(random: np.random.Generator, size: int) -> pl.Series:
    """Distinct words of 3 to 10 letters."""
    letters = random.integers(ord("a"), ord("z") + 1, (2 * size, 10), dtype=np.uint8)
    lengths = random.integers(3, 11, 2 * size)
    words = (row[:length].tobytes().decode() for row, length in zip(letters, lengths, strict=True))
    return pl.Series(list(dict.fromkeys(words))[:size])


def write_words(out: BinaryIO) -> None:
    """30 million words, 200,000 of them distinct, by Zipf's law, 4 to 20 to a line."""
    random = np.random.default_rng(SEED)
    words = vocabulary(random, 200_000)
    weights = 1 / np.arange(1, len(words) + 1)
    chunk = 1_000_000
    for _ in range(30):
        drawn = words.gather(random.choice(len(words), chunk, p=weights / weights.sum()))
        lines = np.repeat(np.arange(chunk // 4), random.integers(4, 21, chunk // 4))[:chunk]
        frame = pl.DataFrame({"line": lines, "word": drawn})
        text = frame.group_by("line", maintain_order=True).agg(pl.col("word").str.join(" "))
        text.select("word").write_csv(out, include_header=False)


def orders(random: np.random.Generator, first_id: int, count: int) -> pl.DataFrame:
    """Ten fields. One note in five holds a comma or a quote, and one amount in fifty is null."""

    def pick(values: list[str]) -> pl.Series:
        return pl.Series(values).gather(random.integers(0, len(values), count))

    plain_notes = ["leave at the door", "gift wrap", "call on arrival", "repeat order"]
    frame = pl.DataFrame(
        {
            "id": np.arange(first_id, first_id + count),
            "placed": 1_704_067_200_000 + 1000 * random.integers(0, 366 * 86_400, count),
            "customer": random.integers(0, 1_000_000, count),
            "country": pick(["AR", "AU", "BR", "CA", "DE", "ES", "FR", "GB", "IN", "IT", "JP", "US"]),
            "product": pick([f"sku-{number:05}" for number in range(5000)]),
            "quantity": random.integers(1, 11, count),
            "note": pick([*plain_notes * 2, "fragile, keep upright", 'marked "urgent"']),
            "amount": random.integers(100, 50_000, count) / 100,
            "status": pick(["paid", "shipped", "delivered", "returned"]),
            "express": random.random(count) < 0.2,
        }
    )
    return frame.with_columns(
        pl.col("placed").cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        pl.format("user{}", "customer").alias("customer"),
        pl.when(pl.Series(random.random(count) >= 0.02)).then("amount").alias("amount"),
    )


def write_orders(out: BinaryIO, size: int, write_chunk: Callable[[pl.DataFrame], None]) -> None:
    random = np.random.default_rng(SEED)
    first_id, chunk = 0, 25_000
    while out.tell() < size:
        write_chunk(orders(random, first_id, chunk))
        first_id += chunk


def write_orders_csv(out: BinaryIO) -> None:
    write_orders(out, 420 * MB, lambda frame: frame.write_csv(out, include_header=out.tell() == 0))


def write_orders_jsonl(out: BinaryIO) -> None:
    write_orders(out, 390 * MB, lambda frame: frame.write_ndjson(out))


def write_huge_orders_csv(out: BinaryIO) -> None:
    """4 GB: the same 100,000 rows over and over, which is quick to make and no easier to read."""
    frame = orders(np.random.default_rng(SEED), 0, 100_000)
    body = frame.write_csv(include_header=False).encode()
    out.write(frame.clear().write_csv().encode())
    while out.tell() < 4000 * MB:
        out.write(body)


def write_orders_parquet(out: BinaryIO) -> None:
    """The rows of the CSV file, with their times as timestamps."""
    frame = orders(np.random.default_rng(SEED), 0, 4_500_000)
    frame.with_columns(pl.col("placed").str.to_datetime(time_zone="UTC")).write_parquet(out, compression="snappy")


def write_events(out: BinaryIO) -> None:
    """20 million rows, whose 4 million users come in no order."""
    random = np.random.default_rng(SEED)
    count = 20_000_000
    users = random.integers(0, 2**40, 4_000_000)
    columns = {"user_id": random.choice(users, count), "amount": random.integers(1, 100_000, count)}
    pl.DataFrame(columns | {"kind": random.integers(0, 8, count)}).write_parquet(out, compression="snappy")


def write_access_log(out: BinaryIO) -> None:
    """250 MB in the combined log format. One request in eight fails."""
    random = np.random.default_rng(SEED)
    count = 25_000

    def pick(values: list[str]) -> pl.Series:
        return pl.Series(values).gather((len(values) * random.random(count) ** 3).astype(int))

    words = vocabulary(random, 5000).to_list()
    paths = [f"/{words[number % 40]}/{word}{['', '.html', '?page=2'][number % 3]}" for number, word in enumerate(words)]
    addresses = [".".join(map(str, random.integers(1, 255, 4))) for _ in range(50_000)]
    browser = "Mozilla/5.0 ({}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{}.0.0.0 Safari/537.36"
    agents = [browser.format(system, 120 + n) for n in range(9) for system in ["Windows NT 10.0", "X11; Linux x86_64"]]
    while out.tell() < 250 * MB:
        times = pl.Series(1_704_067_200_000 + 1000 * random.integers(0, 86_400, count)).cast(pl.Datetime("ms"))
        line = pl.format(
            '{} - - [{} +0000] "{} {} HTTP/1.1" {} {} "{}" "{}"',
            pick(addresses),
            times.dt.strftime("%d/%b/%Y:%H:%M:%S"),
            pick(["GET", "GET", "POST", "PUT"]),
            pick(paths),
            pick(["200", "200", "304", "301", "404", "500"]),
            pl.Series(random.integers(0, 90_000, count)),
            pick(["-", *[f"https://example.com{path}" for path in paths[:50]]]),
            pick([*agents, "curl/8.5.0"]),
        )
        pl.select(line).write_csv(out, include_header=False, quote_style="never")


ACCESS_LOG = Dataset("access.log", write_access_log)
EVENTS = Dataset("events.parquet", write_events)
ORDERS_PARQUET = Dataset("orders.parquet", write_orders_parquet)
WORDS = Dataset("words.txt", write_words)
ORDERS_CSV = Dataset("orders.csv", write_orders_csv)
ORDERS_JSONL = Dataset("orders.jsonl", write_orders_jsonl)
HUGE_ORDERS_CSV = Dataset("orders-4gb.csv", write_huge_orders_csv)
