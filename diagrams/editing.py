"""Writes tuned values into a YAML file, and leaves the rest of its text as it is."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..engine import DiagramError, check_writable, replacing
from .catalog import EXAMPLES
from .document import Table, parse, read_encoded
from .saving import as_typed, inline


def is_example(path: Path) -> bool:
    return path.resolve() in (example.resolve() for example in EXAMPLES.values())


def check_editable(path: Path) -> None:
    if is_example(path):
        raise DiagramError(
            f"'{path.stem}' is a bundled example. "
            f"Make your own copy with: blockloop examples {path.stem} > {path.name}"
        )
    check_writable(path, (path.suffix.lower(),))


def write_parameters(path: Path, values: Mapping[str, Any], target: Path | None = None) -> None:
    """Set parameters, named as for `simulate`, in a file or in a copy of it at `target`."""
    target = target or path
    check_editable(target)
    text, encoding = read_encoded(path)
    for name, value in values.items():
        data = inline(value, target.absolute().parent)
        try:
            text = _with_value(text, path, name, data)
            table, key = _find(parse(text, path), name)
            if table[key] != data:
                raise KeyError(name)
        except (KeyError, DiagramError):
            raise DiagramError(
                f"cannot write '{name}' = {value} into {path}: it is in another file, or shared "
                "through an anchor. Make it a parameter of this diagram, or type it in"
            ) from None
    try:
        edited = text.encode(encoding)
    except UnicodeEncodeError:
        raise DiagramError(
            f"{path} is {encoding}, which lacks a letter. Save it as UTF-8"
        ) from None
    with replacing(target) as draft:
        draft.write_bytes(edited)


def _key(table: Any, name: str) -> str:
    if not isinstance(table, Table):
        raise KeyError(name)
    return (
        name if name in table else next((k for k in table if k.casefold() == name.casefold()), name)
    )


def _child(table: Any, name: str) -> Any:
    return table[_key(table, name)]


def _find(diagram: Table, name: str) -> tuple[Table, str]:
    """The table that holds a parameter, and its key there, which a block's table may lack."""
    if "." not in name and "/" not in name:
        parameters = diagram.get(_key(diagram, "parameters")) or Table()
        if name not in parameters:
            return _find(diagram, f"{name}.value")
        return (
            (parameters[name], "value")
            if isinstance(parameters[name], Table)
            else (parameters, name)
        )
    block, _, rest = name.partition("/" if "/" in name else ".")
    entry = _child(diagram, "blocks")[block]
    if str(_child(entry, "type")).casefold() != "subsystem" or rest.startswith("sample_"):
        return entry, _key(entry, rest)
    given = entry.get(_key(entry, "parameters")) or Table()
    return (given, rest) if rest in given else _find(_child(entry, "diagram"), rest)


def _with_value(text: str, path: Path, name: str, data: Any) -> str:
    table, key = _find(parse(text, path), name)
    lines = text.splitlines(keepends=True)
    written = as_typed(data)

    def offset(mark: Any) -> int:
        return sum(map(len, lines[: mark.line])) + int(mark.column)

    if key in table.spans:
        key_mark, start, end = table.spans[key]
        indent = "  " if start.line > key_mark.line and start.column <= key_mark.column else ""
        return text[: offset(start)] + indent + written + text[offset(end) :]
    key_mark, _, end = table.spans[_key(table, "type")]
    if table.is_flow:
        return f"{text[: offset(end)]}, {key}: {written}{text[offset(end) :]}"
    newline = "\r\n" if "\r\n" in text else "\n"
    lines[end.line] = (
        lines[end.line].rstrip("\r\n")
        + f"{newline}{' ' * key_mark.column}{key}: {written}{newline}"
    )
    return "".join(lines)
