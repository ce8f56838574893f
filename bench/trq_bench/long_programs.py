"""Programs of any length over a few rows, so that their time is that of compiling and setting up."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Shape:
    name: str
    # The smaller of the two lengths that are timed.
    length: int
    write: Callable[[int], str]


def pipeline(pair: str, operators: int) -> str:
    """Repeats a pair of operators, in which `#` is the number of the repetition."""
    chain = "\n".join(f"| {pair.replace('#', str(step))}" for step in range(operators // 2))
    return f"let s = from range(4) | each v = 0;\nfrom s\n{chain}\n| aggregate count(), sum(v)"


def widenings(operators: int) -> str:
    return "from range(4)\n" + "\n".join(f"| each x{step} = n + {step}" for step in range(operators))


def diamonds(levels: int) -> str:
    """Each stream has two readers, which meet in the next."""
    nest = "\n".join(
        f"let side{level} = from s{level} | filter v > 0;"
        f"let s{level + 1} = from s{level} | merge side{level} | group_by n | aggregate v = max(v);"
        for level in range(levels)
    )
    return f"let s0 = from range(4) | each v = 1;\n{nest}\nfrom s{levels} | filter n == 1"


def doublings(levels: int) -> str:
    """Each field uses the one before twice, so the last one written out in full has 2 ** levels parts."""
    chain = "\n".join(f"| each x{level + 1} = x{level} + x{level}" for level in range(levels))
    return f"from range(4) | map x0 = float(n)\n{chain}\n| filter x{levels} > 0 | map x{levels}"


SHAPES = [
    Shape("operators: each, filter", 2000, partial(pipeline, "each v = v + 1 | filter n != # + 4")),
    Shape("operators: group_by, aggregate", 2000, partial(pipeline, "group_by n | aggregate v = sum(v + #)")),
    # The filters drop the merged rows. Otherwise there would be more rows with each merge, and not only more operators.
    Shape("operators: merge, filter", 2000, partial(pipeline, "merge s | filter n == # + 4")),
    Shape("operators: join, filter", 2000, partial(pipeline, "join s on n, v | filter n != # + 4")),
    Shape("each that add a field, all printed", 2000, widenings),
    Shape("nested let diamonds", 30, diamonds),
    Shape("each that use the last field twice", 30, doublings),
]
