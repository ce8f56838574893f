"""Chains of filters and computations, timed with and without the rule `fuse_local`."""

from dataclasses import dataclass

from .. import datasets, tpch
from ..costs import Variant, race_variants
from ..datasets import Data, Payments
from ..measure import Settings
from ..report import table

NUMBERS = """param path;
from parquet($path + "/payments.parquet")
| filter amount > 5000
| each fee = amount * 3 + 25, region = address % 200
| filter region != 7
| each net = amount * 100 - fee
| filter net < 9000000 and account % 10 != 3
| each score = net * 0.25 + region
| aggregate count(), sum(fee), sum(score)"""
RANGE = """param path;
from range(0, 30000000)
| each a = n * 3 + 1
| filter a % 7 != 0
| each b = a * 2 - n
| filter b % 5 != 1
| each c = b + a
| filter c % 3 != 2
| aggregate count(), sum(c)"""
DECIMALS = """param path;
from parquet($path + "/lineitem.parquet")
| filter l_quantity < 45
| each net = l_extendedprice * (1 - l_discount)
| filter net > 2000
| each gross = net * (1 + l_tax)
| filter gross < 90000
| aggregate sum(gross)"""
STRINGS = """param path;
from parquet($path)
| filter status != "returned"
| each code = upper(substring(product, 0, 7))
| filter not contains(note, "urgent")
| each label = country + "/" + code
| filter starts_with(customer, "user") and not ends_with(label, "7")
| aggregate count(), bytes = sum(byte_length(label) + byte_length(customer))"""
SPLIT = """param path;
from lines($path)
| flat_map word in split(line)
| filter length(word) > 3
| group_by word
| aggregate n = count()
| take 10 by n desc, word"""
WORDS = """param path;
from lines($path)
| flat_map word in split(line)
| group_by word
| aggregate n = count()
| take 10 by n desc, word"""


@dataclass(frozen=True)
class Chain:
    name: str
    dataset: Data
    trq: str


def chains(rows: int) -> list[Chain]:
    return [
        Chain("fusion-numbers", Payments(rows), NUMBERS),
        Chain("fusion-range", Payments(rows), RANGE),
        Chain("fusion-decimals", tpch.workloads(1)["tpch-q1"].dataset, DECIMALS),
        Chain("fusion-strings", datasets.ORDERS_PARQUET, STRINGS),
        Chain("fusion-split", datasets.WORDS, SPLIT),
        Chain("fusion-words", datasets.WORDS, WORDS),
    ]


def fusion(settings: Settings) -> str:
    rows = []
    for chain in chains(settings.rows):
        path = chain.dataset.ensure(settings.data)
        variants = [Variant(chain.trq, path), Variant(chain.trq, path, ("--disable-rule=fuse_local",))]
        fused, unfused = race_variants(settings, variants)
        rows.append([chain.name, f"{fused:.3f} s", f"{unfused:.3f} s", f"{unfused / fused:.2f}"])
    return f"The answers agree.\n\n{table(['chain', 'fused', 'without fuse_local', 'ratio'], rows)}"
