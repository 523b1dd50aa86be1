"""From a Diagram to a YAML file."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from ..engine.diagram import Diagram, Entry, Subsystem
from ..engine.errors import DiagramError, shown
from ..engine.files import PathLike, check_writable, replacing
from ..engine.formula import Formula
from ..engine.frontend.flatten import count_blocks
from ..engine.settings import DEFAULTS
from .catalog import LIBRARY
from .loading import FORMAT


def save(diagram: Diagram, path: PathLike) -> None:
    """Write a diagram as YAML, whole: its subsystems go inline."""
    target = check_writable(path, (".yaml", ".yml"))
    count_blocks(diagram)
    text = dump({"format": FORMAT, **_content(diagram, target.resolve().parent)})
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
    content = {key: inline(value, folder) for key, value in options if value != DEFAULTS[key]}
    if diagram.parameters:
        content["parameters"] = {
            name: inline(
                details if len(details := parameter.details()) > 1 else parameter.value, folder
            )
            for name, parameter in diagram.parameters.items()
        }
    entries = diagram.entries.items()
    return content | {"blocks": {name: _entry(name, entry, folder) for name, entry in entries}}


def _entry(name: str, entry: Entry, folder: Path) -> Any:
    kind = type(entry.block)
    values: dict[str, Any] = {"type": kind.__name__}
    try:
        if LIBRARY.get(kind.__name__, kind) is not kind:
            raise ValueError(f"its class has the name of the library's {kind.__name__}. Rename it")
        values |= entry.block.given_parameters
        if inputs := entry.inputs:
            is_alone = isinstance(inputs, list) and len(inputs) == 1 and np.ndim(inputs[0]) == 0
            values["inputs"] = inputs[0] if isinstance(inputs, list) and is_alone else inputs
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
    if isinstance(value, Mapping | list | tuple):
        collection: Any = (
            CommentedMap({key: inline(item, folder) for key, item in value.items()})
            if isinstance(value, Mapping)
            else CommentedSeq(inline(item, folder) for item in value)
        )
        collection.fa.set_flow_style()
        return collection
    if isinstance(value, Formula):
        return value.text
    if isinstance(value, Fraction):
        return f"{value} s"
    if isinstance(value, Path):
        same_drive = value.absolute().drive == folder.drive
        return Path(os.path.relpath(value, folder) if same_drive else value).as_posix()
    if hasattr(value, "save"):
        raise ValueError("it holds a fitted model. Call its `save`, and give the block that path")
    if not isinstance(value, str | int | float | None):
        raise ValueError(
            f"{shown(value)} is not data, and a diagram file holds no code. "
            "Write a Block class, and load it as a plugin"
        )
    return value
