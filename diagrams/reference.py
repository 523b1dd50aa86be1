"""What the block classes say of themselves: as a JSON Schema for editors, and as Markdown."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import pydantic

from ..engine import (
    REQUIRED,
    SOLVERS,
    Block,
    Field,
    Subsystem,
    Trait,
    Variadic,
    assemble,
    fields_of,
    is_library,
    port_names,
    shown,
)
from .loading import FORMAT

_FORMULA = {"type": "string", "pattern": r"\$"}
_TIME = {"type": ["number", "string"]}
_POSITIVE = {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _FORMULA]}
_SIGNALS = {"type": ["string", "array"], "items": {"type": "string"}}


def summary(kind: type[Block]) -> str:
    """The first paragraph of a block type's own docstring."""
    return " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split())


def _field_schema(field: Field) -> dict[str, Any]:
    try:
        (schema,) = field.adapter.json_schema()["prefixItems"]
    except pydantic.PydanticUserError:
        return {}
    return {} if "$ref" in str(schema) else {"anyOf": [schema, _FORMULA]}


def _block_schema(name: str, kind: type[Block]) -> dict[str, Any]:
    fields = fields_of(kind)
    properties = {key: _field_schema(field) for key, field in fields.items() if key[0] != "_"}
    required = [key for key, field in fields.items() if field.default is REQUIRED]
    if kind is Subsystem:
        properties |= {"file": {"type": "string"}, "diagram": {"$ref": "#"}}
        required = []
    return {
        "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
        "then": {
            "description": inspect.cleandoc(kind.__doc__ or ""),
            "properties": {"type": {}, "inputs": {}, **properties},
            "required": required,
            "additionalProperties": False,
        },
    }


def json_schema(kinds: Mapping[str, type[Block]]) -> dict[str, Any]:
    block = {
        "type": "object",
        "required": ["type"],
        "properties": {
            "type": {"enum": sorted(kinds)},
            "inputs": {"description": "A signal, a list in port order, or a mapping by port."},
        },
        "allOf": [_block_schema(name, kinds[name]) for name in sorted(kinds)],
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "blockloop diagram",
        "type": "object",
        "required": ["blocks"],
        "additionalProperties": False,
        "properties": {
            "format": {"const": FORMAT},
            "description": {"type": "string"},
            **dict.fromkeys(("step", "stop", "record_every"), _TIME),
            "solver": {"anyOf": [{"enum": list(SOLVERS)}, _FORMULA]},
            **dict.fromkeys(("tolerance", "absolute_tolerance"), _POSITIVE),
            "max_steps": {"anyOf": [{"type": "integer", "minimum": 1}, _FORMULA]},
            "seed": {"anyOf": [{"type": "integer", "minimum": 0}, _FORMULA]},
            "record": _SIGNALS,
            "parameters": {"type": "object"},
            "blocks": {"type": "object", "additionalProperties": block},
        },
    }


def describe(kind: type[Block]) -> str:
    """A block type's docstring, parameters and ports, in Markdown."""
    parameters = [
        f"`{name}`" if field.default is REQUIRED else f"`{name}={shown(field.default)}`"
        for name, field in fields_of(kind).items()
        if not name.startswith("sample_") and not name.startswith("_")
    ]
    if Trait.NEEDS_RATE in kind.traits:
        parameters.append("`sample_time`")
    defaults = {name: field.default for name, field in fields_of(kind).items()}
    facts = {"Parameters": ", ".join(parameters)}
    if kind is not Subsystem:
        optional = [f"`{port}` (optional)" for port in port_names(kind.optional_inputs)]
        is_fixed = kind.input_ports is Block.input_ports or "inputs" in vars(kind)
        varying = "any number" if issubclass(kind, Variadic) else "as above"
        facts["Inputs"] = (
            ", ".join([*_ports(assemble(kind, defaults).inputs), *optional])
            if is_fixed
            else varying
        )
        facts["Outputs"] = ", ".join(_ports(assemble(kind, defaults).outputs))
    lines = [f"- {title}: {text}" for title, text in facts.items() if text]
    return "\n".join([inspect.cleandoc(kind.__doc__ or ""), "", *lines])


def _ports(ports: Any) -> list[str]:
    return [f"`{port}`" for port in port_names(ports)]


def markdown(kinds: Mapping[str, type[Block]]) -> str:
    """The block reference, by family."""
    families: dict[str, list[str]] = {}
    for name, kind in sorted(kinds.items()):
        # A family of the library is a file or a folder in blocks/.
        module = sys.modules.get(
            ".".join(kind.__module__.split(".")[: 3 if is_library(kind) else None])
        )
        is_structure = ".engine." in kind.__module__
        title = (
            "Subsystems and their ports" if is_structure else (module.__doc__ or kind.__module__)
        )
        families.setdefault(title.split("\n")[0].rstrip("."), []).append(name)
    lines = [
        "# Blocks",
        "",
        "Made from the docstrings by `blockloop blocks --markdown`. A parameter without a value is",
        "required. Blocks also take `sample_time` and `sample_offset`: see [timing](timing.md).",
        "",
        "| Family | Blocks |",
        "| --- | --- |",
    ]
    for title, names in families.items():
        lines.append(f"| {title} | {', '.join(f'[{name}](#{name.lower()})' for name in names)} |")
    for name in sorted(kinds):
        lines += ["", f"## {name}", "", describe(kinds[name])]
    return "\n".join(lines) + "\n"
