"""Python functions that programs call."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

from . import _native
from ._errors import ArgumentError


class ArrowType(Protocol):
    def __arrow_c_schema__(self) -> object: ...


class Function(NamedTuple):
    """A function on whole arrays, with its types. A plain tuple of the three will do too.

    A type is written as in a program, such as "int" or "[string]", or is a pyarrow type.
    """

    compute: Callable[..., object]
    arguments: Sequence[str | ArrowType]
    result: str | ArrowType


Declaration = tuple[Callable[..., object], Sequence[str | ArrowType], str | ArrowType]
NativeFunction = tuple[str, Callable[..., object], list[str | ArrowType], str | ArrowType]


def to_native(name: str, declared: Declaration) -> NativeFunction:
    match declared:
        case (compute, [*arguments], result) if callable(compute) and all(map(is_type, [*arguments, result])):
            return name, wrapped(compute), arguments, result
    raise ArgumentError(f'declare the function `{name}` with its types, as in trq.Function(f, ["int", "int"], "float")')


def is_type(declared: object) -> bool:
    return isinstance(declared, str) or hasattr(declared, "__arrow_c_schema__")


def wrapped(compute: Callable[..., object]) -> Callable[..., object]:
    """The engine calls the wrapper with an empty array of the result's type, and then the arguments."""
    if find_spec("pyarrow") is None:
        return lambda _, *arrays: checked(compute(*arrays))

    import pyarrow

    def on_pyarrow_arrays(empty_result: _native.Array, *arrays: _native.Array) -> object:
        values: Any = compute(*map(pyarrow.array, arrays))
        if is_arrow(values) or not hasattr(values, "__len__") or isinstance(values, str | bytes | dict):
            return checked(values)
        wanted = pyarrow.array(empty_result).type
        # Given the type, pyarrow would silently cut 1.5 to an int. A cast refuses that.
        return pyarrow.array(values).cast(wanted)

    return on_pyarrow_arrays


def is_arrow(values: object) -> bool:
    return hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__")


def checked(values: object) -> object:
    if not is_arrow(values):
        raise TypeError(f"a function must give an array with a value for each row, and not {type(values).__name__}")
    return values
