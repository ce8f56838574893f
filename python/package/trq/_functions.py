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
        if isinstance(values, list | tuple) or (hasattr(values, "__array__") and not is_arrow(values)):
            return to_array(values, pyarrow.array(empty_result).type)
        return checked(values)

    return on_pyarrow_arrays


def to_array(values: Any, wanted: Any) -> object:
    """From a list or a NumPy array. Given the type, pyarrow would silently cut 1.5 to an int, or read 5 as a date."""
    import pyarrow

    array = pyarrow.array(values)
    if not is_same_kind(array.type, wanted):
        raise TypeError(f"the function gave values of the type {array.type}, and is declared to give {wanted}")
    if pyarrow.types.is_integer(array.type) and pyarrow.types.is_decimal(wanted):
        array = array.cast(pyarrow.decimal128(38, 0))
    return array.cast(wanted)


def is_same_kind(given: Any, wanted: Any) -> bool:
    """Of two pyarrow types: whether a cast that succeeds changes no value."""
    from pyarrow import types

    if types.is_null(given):
        return True
    if types.is_struct(given) and types.is_struct(wanted):
        parts = {part.name: part.type for part in wanted}
        return all(part.name in parts and is_same_kind(part.type, parts[part.name]) for part in given)
    if types.is_list(given):
        return types.is_nested(wanted) and wanted.num_fields == 1 and is_same_kind(given.value_type, wanted.value_type)
    if types.is_integer(given):
        return bool(types.is_integer(wanted) or types.is_floating(wanted) or types.is_decimal(wanted))
    if types.is_floating(given):
        return bool(types.is_integer(wanted) or types.is_floating(wanted))
    if types.is_string(given):
        return bool(types.is_string(wanted) or types.is_large_string(wanted) or types.is_string_view(wanted))
    kinds = [types.is_boolean, types.is_decimal, types.is_date, types.is_timestamp, types.is_duration]
    return given == wanted or any(is_kind(given) and is_kind(wanted) for is_kind in kinds)


def is_arrow(values: object) -> bool:
    return hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__")


def checked(values: object) -> object:
    if not is_arrow(values):
        hint = "; a list needs pyarrow" if isinstance(values, list) else ""
        kind = type(values).__name__
        raise TypeError(f"a function must give an array with a value for each row, and not {kind}{hint}")
    return values
