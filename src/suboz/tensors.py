"""LLVM's description of a tensor. Importing this module does not load NumPy."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from suboz.errors import SubozError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike


class ElementType(NamedTuple):
    numpy_name: str
    struct_format: str  # for use after "<" or "="
    size: int


ELEMENT_TYPES = {
    "float": ElementType("float32", "f", 4),
    "double": ElementType("float64", "d", 8),
    "int8_t": ElementType("int8", "b", 1),
    "uint8_t": ElementType("uint8", "B", 1),
    "int16_t": ElementType("int16", "h", 2),
    "uint16_t": ElementType("uint16", "H", 2),
    "int32_t": ElementType("int32", "i", 4),
    "uint32_t": ElementType("uint32", "I", 4),
    "int64_t": ElementType("int64", "q", 8),
    "uint64_t": ElementType("uint64", "Q", 8),
}
MAX_ELEMENTS = 2**31 - 1  # LLVM keeps the count in an int
MAX_RANK = 32

_LLVM_NAMES = {element.numpy_name: name for name, element in ELEMENT_TYPES.items()}
_JSON_EXAMPLE = '{"name": "x", "type": "int64_t", "port": 0, "shape": [1]}'


class TensorSpec:
    """A tensor's name, port, element type and shape. Immutable and hashable.

    `dtype` is a NumPy type or one of LLVM's type names. The string "float" is LLVM's: 32 bits.
    """

    # Not a dataclass: importing that module would slow the start of every compile.
    __slots__ = ("name", "port", "shape", "type_name")
    name: str
    type_name: str
    shape: tuple[int, ...]
    port: int

    def __init__(self, name: str, dtype: DTypeLike, shape: Iterable[int], port: int = 0) -> None:
        if not isinstance(name, str):
            raise SubozError(f"tensor name {name!r} is not a string", fix="give the name first")
        if not isinstance(port, int) or port < 0:
            raise SubozError(f"tensor {name!r} has port {port!r}", fix="use an integer from 0 up")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "type_name", _type_name(name, dtype))
        object.__setattr__(self, "shape", _checked_shape(name, shape))
        object.__setattr__(self, "port", port)

    @classmethod
    def from_json(cls, value: object) -> TensorSpec:
        """Read LLVM's JSON form, already parsed. Extra keys are ignored, as in LLVM."""
        problems = _json_problems(value)
        if problems or not isinstance(value, dict):
            raise SubozError(
                f"bad tensor spec {_quoted(value)}: {'; '.join(problems)}",
                fix=f"write it like {_JSON_EXAMPLE}",
            )
        return cls(value["name"], value["type"], value["shape"], value["port"])

    def to_json(self) -> dict[str, Any]:
        """LLVM's JSON form, with the keys in LLVM's order."""
        return {"name": self.name, "type": self.type_name, "port": self.port, "shape": list(self.shape)}

    def renamed(self, name: str) -> TensorSpec:
        return TensorSpec(name, self.type_name, self.shape, self.port)

    @property
    def dtype(self) -> np.dtype[Any]:
        import numpy as np

        return np.dtype(ELEMENT_TYPES[self.type_name].numpy_name)

    @property
    def struct_format(self) -> str:
        """The `struct` format character of one element."""
        return ELEMENT_TYPES[self.type_name].struct_format

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def element_size(self) -> int:
        return ELEMENT_TYPES[self.type_name].size

    @property
    def nbytes(self) -> int:
        return self.element_count * self.element_size

    def _fields(self) -> tuple[str, str, tuple[int, ...], int]:
        return self.name, self.type_name, self.shape, self.port

    def __eq__(self, other: object) -> bool:
        return self._fields() == other._fields() if isinstance(other, TensorSpec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorSpec, self._fields()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a TensorSpec is immutable")

    def __repr__(self) -> str:
        return "TensorSpec({!r}, {!r}, {!r}, port={!r})".format(*self._fields())

    def __str__(self) -> str:
        return f"{self.name}:{self.port} {self.type_name}{list(self.shape)}"


def _type_name(tensor: str, dtype: DTypeLike) -> str:
    if isinstance(dtype, str) and dtype in ELEMENT_TYPES:
        return dtype
    import numpy as np

    try:
        shown = "None" if dtype is None else np.dtype(dtype).name  # NumPy reads None as float64
    except (TypeError, ValueError):
        shown = repr(dtype)
    if shown not in _LLVM_NAMES:
        raise SubozError(
            f"tensor {tensor!r} has element type {shown}, which LLVM lacks",
            fix=f"use one of {', '.join(_LLVM_NAMES)}",
        )
    return _LLVM_NAMES[shown]


def _checked_shape(tensor: str, shape: Iterable[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise SubozError(
            f"tensor {tensor!r} has shape {_quoted(shape)}",
            fix="give a list of fixed sizes, such as [1, 214]",
        )
    if len(sizes) > MAX_RANK or math.prod(size or 1 for size in sizes) > MAX_ELEMENTS:
        raise SubozError(
            f"tensor {tensor!r} is too large: its shape is {_quoted(shape)}",
            fix=f"keep to {MAX_RANK} dimensions and {MAX_ELEMENTS} elements",
        )
    return sizes


def _json_problems(value: object) -> list[str]:
    if not isinstance(value, dict):
        return ["it is not an object"]
    problems = []
    if not isinstance(value.get("name"), str):
        problems.append('"name" is missing or not a string')
    type_name = value.get("type")
    if not isinstance(type_name, str):
        problems.append('"type" is missing or not a string')
    elif type_name in _LLVM_NAMES:
        problems.append(f'"type" is {type_name!r}, which LLVM calls {_LLVM_NAMES[type_name]!r}')
    elif type_name not in ELEMENT_TYPES:
        problems.append(f'"type" is {_quoted(type_name)}, not one of {", ".join(ELEMENT_TYPES)}')
    if type(value.get("port")) is not int:
        problems.append('"port" is missing or not an integer')
    shape = value.get("shape")
    if not isinstance(shape, list | tuple) or any(type(size) is not int for size in shape):
        problems.append('"shape" is missing or not an array of integers')
    return problems


def _quoted(value: object) -> str:
    """A repr of bounded length, for quoting input in errors."""
    quoter = reprlib.Repr()
    quoter.maxstring, quoter.maxdict, quoter.maxlevel = 80, 8, 3
    return quoter.repr(value)
