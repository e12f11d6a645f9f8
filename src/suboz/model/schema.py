"""Names for the numbers in LiteRT's schema, and its option tables as plain dictionaries."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from ai_edge_litert import schema_py_generated as generated

FILE_IDENTIFIER = b"TFL3"


class Enum:
    """One of the schema's enums. A value newer than the installed LiteRT is named by its number."""

    def __init__(self, members: type) -> None:
        self._codes: dict[str, int] = {name: code for name, code in vars(members).items() if name[0] != "_"}
        self._names = {code: name for name, code in self._codes.items()}

    def __contains__(self, name: object) -> bool:
        return name in self._codes

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes)

    def name(self, code: int) -> str:
        return self._names.get(code, str(code))

    def code(self, name: str) -> int:
        return self._codes[name] if name in self._codes else int(name)


OPERATORS = Enum(generated.BuiltinOperator)
TYPES = Enum(generated.TensorType)
OPTION_TABLES = Enum(generated.BuiltinOptions)
LATER_OPTION_TABLES = Enum(generated.BuiltinOptions2)

ENUM_OPTIONS = {
    "fused_activation_function": Enum(generated.ActivationFunctionType),
    "padding": Enum(generated.Padding),
    "weights_format": Enum(generated.FullyConnectedOptionsWeightsFormat),
    "kernel_type": Enum(generated.LSTMKernelType),
    **dict.fromkeys(
        ["output_type", "out_type", "in_data_type", "out_data_type", "idx_out_type", "quantized_bias_type"],
        TYPES,
    ),
}


@cache
def _schema_name(attribute: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), attribute)


def options_from_table(table: object) -> dict[str, Any]:
    options = {_schema_name(attribute): value for attribute, value in vars(table).items()}
    for name in options.keys() & ENUM_OPTIONS.keys():
        if isinstance(options[name], int):  # StableHLO's `padding` is a vector
            options[name] = ENUM_OPTIONS[name].name(options[name])
    return options


def options_to_table(table_name: str, options: Mapping[str, Any]) -> object:
    table = getattr(generated, f"{table_name}T")()
    for attribute in vars(table):
        name = _schema_name(attribute)
        if name in options:
            value = options[name]
            is_enum = name in ENUM_OPTIONS and isinstance(value, str)
            setattr(table, attribute, ENUM_OPTIONS[name].code(value) if is_enum else value)
    return table


@cache
def default_options(table_name: str | None) -> Mapping[str, Any]:
    return options_from_table(options_to_table(table_name, {})) if table_name else {}
