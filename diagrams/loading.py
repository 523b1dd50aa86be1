"""From a YAML file to a Diagram."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..engine import (
    DEFAULTS,
    MAX_DEPTH,
    Block,
    Diagram,
    DiagramError,
    Entry,
    Origin,
    PathLike,
    Subsystem,
    block_of,
    fields_of,
    listed,
    map_leaves,
    read_inputs,
    shown,
    suggest,
)
from .catalog import EXAMPLES, block_type
from .document import Table, parse, read_text

FORMAT = 1
TOP_KEYS = ("format", *DEFAULTS, "parameters", "blocks")


def load(source: PathLike, check_wires: bool = True) -> Diagram:
    """Read a diagram from a YAML file, or a bundled example by its name. No code in it runs.

    Without `check_wires`, a wrongly wired diagram loads too, so that it can be drawn.
    """
    path = Path(source).expanduser()
    if not path.is_file() and str(source) in EXAMPLES:
        path = EXAMPLES[str(source)]
    elif not path.exists():
        hint = "Check the path." if path.suffix else suggest(source, EXAMPLES)
        raise DiagramError(f"there is no file or example '{source}'. {hint}")
    return _Loader(check_wires).file(path)


def files_of(diagram: Diagram, seen: set[int] | None = None) -> set[Path]:
    """The YAML files that a diagram and its subsystems came from."""
    seen = set() if seen is None else seen
    seen.add(id(diagram))
    files = {diagram.path} if diagram.path else set()
    for entry in diagram.entries.values():
        if isinstance(entry.block, Subsystem) and id(entry.block.diagram) not in seen:
            files |= files_of(entry.block.diagram, seen)
    return files


class _Loader:
    def __init__(self, check_wires: bool) -> None:
        self._check_wires = check_wires
        self._open: list[Path] = []
        self._loaded: dict[Path, Diagram] = {}

    def file(self, path: Path) -> Diagram:
        real = path.resolve()
        if real in self._open or len(self._open) > MAX_DEPTH:
            chain = " -> ".join(file.name for file in (*self._open[-5:], real))
            raise DiagramError(
                f"a subsystem includes itself, or nests deeper than {MAX_DEPTH} ({chain}). "
                "Remove the inner one",
                "file",
            )
        if real not in self._loaded:
            self._open.append(real)
            self._loaded[real] = self._diagram(parse(read_text(path), path), path, 1)
            self._loaded[real].path = real
            self._open.pop()
        return self._loaded[real]

    def _diagram(self, content: Any, path: Path, line: int) -> Diagram:
        if not isinstance(content, Table):
            raise DiagramError(
                f"{path}:{line}: this is no diagram. It should have the key 'blocks'"
            )
        table, origin = _respelled(content, TOP_KEYS, path, line)
        if table.get("format", FORMAT) != FORMAT:
            raise origin.error(
                f"this release reads format {FORMAT}, not {shown(table['format'])}. Upgrade "
                "blockloop",
                "format",
            )
        for key in table:
            if key not in TOP_KEYS:
                raise origin.error(f"there is no key '{key}'. {suggest(key, TOP_KEYS)}", key)
        diagram = Diagram()
        diagram.origin = origin
        vars(diagram).update({key: table[key] for key in DEFAULTS if table.get(key) is not None})
        diagram.check_options()
        parameters, blocks = (_section(table, key, origin) for key in ("parameters", "blocks"))
        if not blocks and "blocks" not in table:
            raise origin.error("the diagram has no blocks. List them under the key 'blocks'")
        for name, value in parameters.items():
            origin[f"${name}"] = f"{path}:{parameters.lines[name]}"
            with _located(origin, f"${name}"):
                details = dict(value) if isinstance(value, Table) else {"value": value}
                diagram.parameter(name, details.pop("value", None), **details)
        for name, entry in blocks.items():
            self._add(diagram, name, entry, path, blocks.lines[name])
        if self._check_wires:
            for name in diagram.entries:
                _check_wires(diagram, name)
        return diagram

    def _add(self, diagram: Diagram, name: str, entry: Any, path: Path, line: int) -> None:
        if not isinstance(entry, Table):
            raise DiagramError(
                f"{path}:{line}: block '{name}' should be like {{type: Gain, gain: 2}}"
            )
        values, origin = _respelled(entry, ("type", "inputs"), path, line)
        with _located(origin, prefix=f"block '{name}': "):
            if not isinstance(values.get("type"), str):
                raise DiagramError(
                    f"it needs a type, such as 'type: Gain'. It has: {listed(values)}"
                )
            kind = block_type(values["type"].strip())
            keys = ("type", "inputs", "file", *fields_of(kind))
        values, origin = _respelled(entry, keys, path, line)
        inputs = values.pop("inputs", None)
        del values["type"]
        with _located(origin, prefix=f"block '{name}': "):
            block = self._block(kind, values, path, line)
        with _located(origin):
            diagram.add(name, block)
        with _located(origin, "inputs", f"block '{name}': "):
            diagram.entries[name] = Entry(block, read_inputs(inputs), origin)

    def _block(self, kind: type[Block], values: dict[str, Any], path: Path, line: int) -> Block:
        fields = fields_of(kind)
        if kind is Subsystem:
            if ("file" in values) == ("diagram" in values):
                raise DiagramError("a Subsystem needs either 'file' or an inline 'diagram'")
            if "file" in values:
                values["diagram"] = self.file(path.parent / str(values.pop("file")))
            else:
                values["diagram"] = self._diagram(values["diagram"], path, line)
        for key, value in values.items():
            if key not in fields:
                cut = (
                    " If it is the rest of a value with a comma, quote it" if value is None else ""
                )
                hint = suggest(key, (*fields, "inputs"))
                raise DiagramError(f"{kind.__name__} has no parameter '{key}'. {hint}{cut}", key)
            if fields[key].is_path:
                values[key] = map_leaves(value, functools.partial(_beside, path))
        return kind(**{key: _plain(value) for key, value in values.items()})


def _beside(file: Path, value: Any) -> Any:
    if not isinstance(value, str) or value.startswith("$"):
        return value
    is_at_home = value.startswith("~") and len(Path(value).parts) > 1
    return (file.parent / (Path(value).expanduser() if is_at_home else value)).absolute()


def _check_wires(diagram: Diagram, name: str) -> None:
    """Refuse a wire from no block or to no port. The rest shows when the diagram is flattened."""
    entry = diagram.entries[name]
    try:
        for port, source in entry.wires().items():
            if isinstance(source, str) and (block := block_of(source)) not in diagram.entries:
                hint = suggest(block, diagram.entries)
                raise ValueError(f"input '{port}': there is no block '{block}'. {hint}")
    except ValueError as error:
        raise entry.origin.error(f"block '{name}': {error}", "inputs", [name]) from None


def _respelled(
    table: Table, keys: Iterable[str], path: Path, line: int
) -> tuple[dict[str, Any], Origin]:
    """A table with its keys in the letter case of `keys`, and where each is."""
    exact = {key: key for key in keys}
    folded = {key.casefold(): key for key in exact}
    values, origin = {}, Origin({"": f"{path}:{line}"})
    for written, value in table.items():
        key = exact.get(written) or folded.get(written.casefold(), written)
        place = table.lines[written]
        if key in values:
            raise DiagramError(
                f"{path}:{place}: '{key}' is also given at {origin[key]}. Remove one"
            )
        values[key], origin[key] = value, f"{path}:{place}"
    return values, origin


def _section(table: Mapping[str, Any], key: str, origin: Origin) -> Table:
    section = table.get(key) or Table()
    if not isinstance(section, Table):
        raise origin.error(f"'{key}' should map names to their values, one 'name: ...' a line", key)
    return section


def _plain(value: Any) -> Any:
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, Table) else value


@contextlib.contextmanager
def _located(origin: Origin, key: str = "", prefix: str = "") -> Iterator[None]:
    """Put the file and line before an error's message, unless an inner file's are there."""
    try:
        yield
    except ValueError as error:
        if getattr(error, "is_located", False):
            raise
        raise origin.error(f"{prefix}{error}", key or getattr(error, "key", "")) from None
