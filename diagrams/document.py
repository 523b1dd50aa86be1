"""Reads YAML 1.2 as plain data that knows its lines. No tag is ever constructed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ..engine import DiagramError, decode_text

MAX_BYTES = 100_000_000
MAX_DEPTH = 400
MAX_ALIASED = 1_000_000
"""Values that aliases may add."""

_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPECIAL = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class Table(dict[str, Any]):
    """A mapping. Its keys are text, whatever they look like."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, int] = {}
        self.spans: dict[str, tuple[Any, Any, Any]] = {}
        """By key: the marks of its start, and of its value's start and end."""
        self.is_flow = False


def read_text(path: Path) -> str:
    return read_encoded(path)[0]


def read_encoded(path: Path) -> tuple[str, str]:
    """A file's text, and its encoding."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DiagramError(
                f"{path} is over {MAX_BYTES // 10**6} MB. Keep data in a FromFile log"
            )
        return decode_text(path.read_bytes())
    except OSError as error:
        raise DiagramError(f"cannot read {path}: {error.strerror}. Check the path") from None


def parse(text: str, file: Path) -> Any:
    try:
        return _Parser(YAML(typ="safe").parse(text), file).document()
    except MarkedYAMLError as error:
        raise _explain(error, text, file) from None
    except YAMLError as error:
        raise DiagramError(f"{file} is not YAML: {' '.join(str(error).split())}") from None


def _explain(error: MarkedYAMLError, text: str, file: Path) -> DiagramError:
    number = (error.problem_mark or error.context_mark).line
    lines = text.splitlines()
    opened = error.context_mark.line if error.context_mark else number
    number = opened if number >= len(lines) else number
    line = lines[min(number, len(lines) - 1)]
    if "\t" in line:
        remedy = "Indent with spaces, not tabs"
    elif "\xa0" in "".join(lines[max(opened - 1, 0) : number + 1]):
        remedy = "There are no-break spaces here, as in text from a web page. Type plain ones"
    else:
        remedy = (
            "Check the indentation and the brackets. If a value has any of [ ] { } , : or starts "
            'with * & ! @, quote it, as in "plant.position[2]" or "*/"'
        )
    begun = f" (in what begins on line {opened + 1})" if opened != number else ""
    return DiagramError(
        f"{file}:{number + 1}: this is not valid YAML: {error.problem}{begun}. {remedy}"
        f"\n    {line.strip()[:200]}"
    )


def read_typed(text: str) -> Any:
    """One value as a user types it outside a file. Text such as `*/` needs no quotes there."""
    text = text.strip()
    return parse(text, Path("the value")) if text.startswith(("[", '"', "'")) else scalar(text)


def scalar(text: str) -> Any:
    """What unquoted text means."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    return _WORDS.get(text.lower(), text)


class _Parser:
    def __init__(self, stream: Iterator[Any], file: Path) -> None:
        self.stream = stream
        self.file = file
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = 0
        self.aliased = 0
        self.end: Any = None

    def refuse(self, event: Any, message: str) -> DiagramError:
        return DiagramError(f"{self.file}:{event.start_mark.line + 1}: {message}")

    def document(self) -> Any:
        found = []
        for event in self.stream:
            if isinstance(event, events.NodeEvent):
                found.append(self.value(event, 0))
                if len([value for value in found if value is not None]) > 1:
                    raise self.refuse(event, "a second document starts here. Keep one in a file")
        return next((value for value in found if value is not None), None)

    def value(self, event: Any, depth: int) -> Any:
        self.end = event.end_mark
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if event.tag is not None:
            raise self.refuse(event, f"the tag {event.tag} is not allowed. Write a plain value")
        if depth > MAX_DEPTH:
            raise self.refuse(event, f"values nest deeper than {MAX_DEPTH}. Flatten them")
        before, self.count = self.count, self.count + 1
        found: Any
        if isinstance(event, events.ScalarEvent):
            found = event.value if event.style else scalar(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            found = []
            for item in self._until_end():
                found.append(self.value(item, depth + 1))
        else:
            found = self._table(depth)
            found.is_flow = bool(event.flow_style)
        if event.anchor:
            self.anchors[event.anchor] = found, self.count - before
        return found

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event
        if event.end_mark.index > event.start_mark.index:
            self.end = event.end_mark

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise self.refuse(
                event, f"'*{event.anchor}' refers to no anchor. If it is text, quote it"
            )
        found, size = self.anchors[event.anchor]
        self.count += size
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            raise self.refuse(event, f"aliases add over {MAX_ALIASED:,} values. Use fewer")
        return found

    def _table(self, depth: int) -> Table:
        table, merged = Table(), []
        for key in self._until_end():
            if not isinstance(key, events.ScalarEvent) or key.tag is not None:
                raise self.refuse(key, "a key should be a plain name")
            if key.value in table:
                first = table.lines[key.value]
                twice = (
                    f"'{key.value}' is given twice, on line {first} and line "
                    f"{key.start_mark.line + 1}"
                )
                raise self.refuse(key, f"{twice}. Rename or remove one")
            event = next(self.stream)
            value = self.value(event, depth + 1)
            if key.value == "<<" and not key.style and isinstance(value, Table):
                merged.append(value)
                continue
            table[key.value] = value
            table.lines[key.value] = key.start_mark.line + 1
            table.spans[key.value] = key.start_mark, event.start_mark, self.end
        for other in merged:
            for name in other.keys() - table.keys():
                table[name], table.lines[name] = other[name], other.lines[name]
        return table
