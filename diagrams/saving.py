"""From a Diagram to a YAML file."""

from __future__ import annotations

import enum
import io
import os
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from ..engine import (
    DEFAULTS,
    Block,
    Diagram,
    DiagramError,
    Entry,
    Formula,
    Parameter,
    PathLike,
    Subsystem,
    check_writable,
    count_blocks,
    defined_types,
    replacing,
    resolve_handles,
    shown,
)
from .catalog import LIBRARY
from .document import scalar
from .loading import FORMAT

_PLAIN = re.compile(r"[\w$(+][\w$()+*/.<>= -]*(?<! )")
"""Text that needs no quotes anywhere in a file. The emitter's own rule lets too much pass."""


def save(diagram: Diagram, path: PathLike) -> None:
    """Write a diagram as YAML, whole: its subsystems go inline."""
    target = check_writable(path, (".yaml", ".yml"))
    count_blocks(diagram)
    text = dump({"format": FORMAT, **_content(resolve_handles(diagram), target.resolve().parent)})
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def dump(data: Any) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.width = 2**31
    yaml.dump(data, stream)
    return stream.getvalue()


def as_typed(value: Any, folder: Path = Path()) -> str:
    """One value as YAML, on one line."""
    return dump(inline([value], folder)).strip()[1:-1]


def _content(diagram: Diagram, folder: Path) -> dict[str, Any]:
    options = diagram.options.items()
    content = {
        key: f"{value} s" if isinstance(value, Fraction) else inline(value, folder)
        for key, value in options
        if value != DEFAULTS[key]
    }
    if diagram.parameters:
        content["parameters"] = {
            _text(name): inline(_declaration(parameter), folder)
            for name, parameter in diagram.parameters.items()
        }
    entries = diagram.entries.items()
    return content | {"blocks": {_text(name): _entry(name, e, folder) for name, e in entries}}


def _declaration(parameter: Parameter) -> Any:
    details = parameter.details()
    return details if len(details) > 1 or isinstance(parameter.value, Mapping) else parameter.value


def _check_loadable(block: Block) -> None:
    kind = type(block)
    if LIBRARY.get(kind.__name__, kind) is not kind:
        raise ValueError(f"its class has the name of the library's {kind.__name__}. Rename it")
    if kind.__name__ not in LIBRARY and kind.__name__ not in defined_types:
        raise ValueError(f"a file cannot name its private class {kind.__name__}. Rename it")
    for name in block.given_parameters:
        if name.casefold() in ("type", "inputs"):
            raise ValueError(f"a file uses the key '{name}' itself. Rename that parameter")


def _text(text: str) -> str:
    is_plain = _PLAIN.fullmatch(text) and isinstance(scalar(text), str)
    return str(text) if is_plain else DoubleQuotedScalarString(text)


def _entry(name: str, entry: Entry, folder: Path) -> Any:
    values: dict[str, Any] = {"type": type(entry.block).__name__}
    try:
        _check_loadable(entry.block)
        values |= entry.block.given_parameters
        if inputs := entry.inputs:
            first = inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else None
            values["inputs"] = first if isinstance(first, str | int | float | Formula) else inputs
        if not isinstance(entry.block, Subsystem):
            return inline(values, folder)
        inner = _content(values.pop("diagram"), folder)
        return {key: inline(value, folder) for key, value in values.items()} | {"diagram": inner}
    except ValueError as error:
        raise DiagramError(f"block '{name}' cannot be saved: {error}", blocks=[name]) from None


def inline(value: Any, folder: Path) -> Any:
    """A value as plain data that YAML writes on one line."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, Mapping | list | tuple):
        collection: Any = (
            CommentedMap({inline(k, folder): inline(item, folder) for k, item in value.items()})
            if isinstance(value, Mapping)
            else CommentedSeq(inline(item, folder) for item in value)
        )
        collection.fa.set_flow_style()
        return collection
    if isinstance(value, Formula):
        return _text(value.text)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, Fraction):
        return float(value)
    if isinstance(value, Path):
        same_drive = value.absolute().drive == folder.drive
        path = Path(os.path.relpath(value, folder) if same_drive else value).as_posix()
        # Otherwise these would be a parameter and a home folder.
        return _text(f"./{path}" if path.startswith(("$", "~")) else path)
    if hasattr(value, "save"):
        raise ValueError("it holds a fitted model. Call its `save`, and give the block that path")
    if not isinstance(value, int | float | None):
        raise ValueError(
            f"{shown(value)} is not data, and a diagram file holds no code. "
            "Write a Block class, and load it as a plugin"
        )
    return value
