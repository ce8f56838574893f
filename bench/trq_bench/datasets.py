"""Seeded data, made on first use."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

SEED = 1
MB = 1_000_000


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
            partial = path.with_name(f".{path.name}.partial")
            try:
                with partial.open("wb") as out:
                    self.write(out)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path


@dataclass(frozen=True)
class TpchTables:
    """A directory with a Parquet file for each table."""

    scale: float

    def ensure(self, directory: Path) -> Path:
        path = directory / f"tpch-{self.scale:g}"
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=directory) as scratch:
                partial = Path(scratch) / path.name
                generator = Path(sys.executable).with_name("tpchgen-cli")
                subprocess.run([generator, "parquet", "--quiet", "-s", str(self.scale), "-o", partial], check=True)
                partial.replace(path)
        return path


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


WORDS = Dataset("words.txt", write_words)
ORDERS_CSV = Dataset("orders.csv", write_orders_csv)
ORDERS_JSONL = Dataset("orders.jsonl", write_orders_jsonl)
HUGE_ORDERS_CSV = Dataset("orders-4gb.csv", write_huge_orders_csv)
