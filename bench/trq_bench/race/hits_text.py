"""The long strings of `hits`. Each is a function of a key, so equal keys give equal strings in every row group."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..datasets import vocabulary

Ints = NDArray[np.int64]

SITES = 6500
POOL = 20_000
CYRILLIC = {ord("a") + offset: 0x430 + offset for offset in range(26)}


def mix(keys: Ints, salt: int) -> Ints:
    """A hash of each key that is not negative. Each salt gives another."""
    bits = (keys + (salt << 48) + 1).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xD6E8FEB86659FD93)
    mixed: Ints = ((bits ^ (bits >> np.uint64(29))) >> np.uint64(1)).view(np.int64)
    return mixed


def page_key(sites: Ints, pages: Ints) -> Ints:
    return (sites << 32) + pages


def pick(pool: Any, keys: Ints, salt: int) -> Any:
    return pool.take(mix(keys, salt) % len(pool))


def concatenate(present: NDArray[np.bool_], *pieces: Any) -> Any:
    """The pieces have a value for each row that is present. The other rows get an empty string."""
    joined = pc.binary_join_element_wise(*pieces, "")
    lengths = np.zeros(len(present) + 1, np.int32)
    lengths[1:][present] = pc.binary_length(joined).to_numpy()
    offsets = pa.py_buffer(lengths.cumsum(dtype=np.int32))
    return pa.StringArray.from_buffers(len(present), offsets, joined.buffers()[2])


class Texts:
    """Pools of pieces. On average a URL has about 90 bytes, a title 120 and a search phrase 55."""

    def __init__(self, random: np.random.Generator) -> None:
        latin = vocabulary(random, POOL).to_list()
        russian = [word.translate(CYRILLIC) for word in latin]

        def phrases(words: list[str], separator: str, least: int, mean: float) -> list[str]:
            counts = least - 1 + random.geometric(1 / (1 + mean - least), POOL)
            drawn = iter((len(words) * random.random(counts.sum()) ** 3).astype(int).tolist())
            return [separator.join(words[next(drawn)] for _ in range(count)) for count in counts]

        starts, ends = ["http://", "http://www.", "http://", "https://", "http://m."], [".ru", ".ru", ".com", ".ua"]
        self.hosts = pa.array([f"{starts[n % 5]}{latin[n]}{ends[n % 4]}/" for n in range(SITES)])
        self.paths = pa.array([f"{path}/" for path in phrases(latin, "/", 1, 3)])
        settings = [f"{latin[n % 200]}={word if n % 3 else n}" for n, word in enumerate(latin)]
        parameters = [f"?{text}" if text else "" for text in phrases(settings, "&", 0, 2.8)]
        parameters[:10] = ["?from=www.google.com", "?utm_source=google"] * 5
        self.parameters = pa.array(parameters)
        self.headings = pa.array([f"{text.capitalize()} " for text in phrases(russian, " ", 1, 3.5)])
        subjects = phrases(russian, " ", 1, 4)
        subjects[:20] = [f"{text} Google" for text in subjects[:20]]
        self.subjects = pa.array(subjects)
        self.site_names = pa.array([f" - {word.capitalize()}" for word in latin[:SITES]])
        self.terms = pa.array(phrases(russian, " ", 1, 2))
        self.words = pa.array(latin)

    def urls(self, keys: Ints, present: NDArray[np.bool_]) -> Any:
        keys = keys[present]
        number = pa.array(mix(keys, 1) % 1_000_000).cast(pa.string())
        host = self.hosts.take(keys >> 32)
        return concatenate(present, host, pick(self.paths, keys, 2), number, pick(self.parameters, keys, 3))

    def titles(self, keys: Ints, present: NDArray[np.bool_]) -> Any:
        keys = keys[present]
        site = self.site_names.take(keys >> 32)
        return concatenate(present, pick(self.headings, keys, 4), pick(self.subjects, keys, 5), site)

    def searches(self, keys: Ints, present: NDArray[np.bool_]) -> Any:
        keys = keys[present]
        return concatenate(present, pick(self.terms, keys, 6), " ", pick(self.terms, keys, 7))
