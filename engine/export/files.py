"""Writes a diagram as a C header and a source file."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backend.c.functions import RUN_FIELDS, functions, refuse_calls, used_nodes
from ..backend.c.ranges import within_range
from ..backend.c.text import Dialect, Lines, comment, identifiers, initializer, string
from ..backend.plan import Cause
from ..backend.schedule import FRESH
from ..compiler import Compilation, Mode, compile
from ..errors import DiagramError, StopRun
from ..frontend.hybrid.faults import SolverFault
from ..frontend.part import Selection
from ..frontend.program import Check
from ..host.files import FileKind, PathLike, claim, replacing
from ..ir.graph import nodes_of
from ..ir.ops import Area, Place
from ..model.diagram import Diagram
from ..model.parameters import SEED
from ..model.settings import Settings
from ..model.timing import format_time


class _Function(NamedTuple):
    returns: str
    parameters: str
    """{0} stands for the export's name."""
    purpose: str


_STATE, _PARAMETERS = "{0}_state *state", "{0}_parameters *parameters"
_FUNCTIONS = {
    "defaults": _Function("void ", _PARAMETERS, "Fill in the diagram's values."),
    "init": _Function(
        "int ", f"{_STATE}, const {_PARAMETERS}", "Go to time 0. Returns 0, or a fault."
    ),
    "set": _Function(
        "void ", f"{_STATE}, const {_PARAMETERS}", "Change the parameters between two steps."
    ),
    "step": _Function(
        "int ",
        _STATE + ", const {0}_inputs *in, {0}_outputs *out",
        "Compute the present outputs, then advance one step. Returns 0, or a fault, which lasts "
        "until init.",
    ),
    "explain": _Function("const char *", "int fault", "What a fault means."),
}
_BOUNDED_SOLVER = "rk4"
_SOLVER_NOTE = (
    f"The continuous states take one step of {_BOUNDED_SOLVER} a tick, so that a call takes a "
    "bounded time. For error control, name the solver auto."
)
_UNSIGNED = re.compile(
    r"(/\*.*\*/\n)?/\* Written by blockloop\. (Call \w+_step every|To change it, change the) "
)
"""How the files of version 0.2 start, which have no checksum."""


def _signed(text: str) -> str:
    checksum = f"{zlib.crc32(text.encode()):08x}"
    return f"/* Written by blockloop, with the checksum {checksum}. */\n{text}"


def _is_unedited(path: Path) -> bool:
    text = path.read_text(encoding="utf-8")
    return text == _signed(text.partition("\n")[2]) or bool(_UNSIGNED.match(text))


_CODE = FileKind("unedited export", (".h", ".c"), _is_unedited)


class _Field(NamedTuple):
    name: str
    label: str
    offsets: np.ndarray
    """Where its elements are, in memory or in the row."""


def export_c(
    diagram: Diagram,
    out: PathLike,
    *,
    name: str | None = None,
    subsystem: str | Sequence[str] = (),
    dtype: Any = "float64",
    parameters: Mapping[str, Any] | None = None,
    notify: Callable[[str], object] | None = None,
    **options: Any,
) -> tuple[Path, Path]:
    """Write `name.h` and `name.c` into the folder `out`, and return their paths.

    It replaces only files that it wrote itself, and that nobody has edited since.
    `subsystem` exports only that one, or only a list of blocks. `dtype` is "float64" or "float32".
    `parameters` and `options` are as for `simulate`; `record` chooses the outputs.
    The solver is rk4 unless the diagram or the call names one. If that matters, the header says
    so, and `notify` gets the same text.
    """
    dialect = Dialect.of(dtype)
    names = [subsystem] if isinstance(subsystem, str) else list(subsystem)
    selection = Selection(names, by_record=options.get("record") is not None)
    is_named = (options.get("solver") or getattr(diagram, "solver", None)) is not None
    if not is_named:
        options["solver"] = _BOUNDED_SOLVER
    compilation = compile(diagram, parameters, options, Mode.EXPORT, selection=selection)
    usual = names[0] if len(names) == 1 else diagram.path.stem if diagram.path else "diagram"
    name = identifiers([name or usual])[0].rstrip("_")
    export = _Export(compilation, name, dialect)
    flows = any(state.derivative is not None for state in compilation.program.states)
    note = _SOLVER_NOTE if flows and not is_named else ""
    texts = export.header(diagram.description, note), export.source()
    folder = Path(out).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DiagramError(
            f"cannot make the folder '{out}': {error.strerror}. Name one that can be written"
        ) from None
    header, source = (claim(folder / f"{name}{end}", _CODE) for end in _CODE.suffixes)
    with replacing(header) as first, replacing(source) as second:
        for draft, text in zip((first, second), texts, strict=True):
            draft.write_text(_signed(text), encoding="utf-8")
    if note and notify:
        notify(note)
    return header, source


def _fields(items: Sequence[tuple[str, np.ndarray]]) -> list[_Field]:
    names = identifiers(label for label, _ in items)
    return [_Field(name, *item) for name, item in zip(names, items, strict=True)]


class _Export:
    def __init__(self, compilation: Compilation, name: str, dialect: Dialect) -> None:
        self.name, self.dialect = name, dialect
        self.plan = plan = compilation.plan(float32=dialect.single)
        refuse_calls(plan, "which C cannot. Export a subsystem that does not")
        self.values = compilation.parameters.values()
        self.functions = functions(plan, dialect, self.values)
        used = set(used_nodes(plan))
        tunable = [
            (key, plan.offsets(refs))
            for key, refs in plan.program.parameters.items()
            if isinstance(key, str) and not used.isdisjoint(nodes_of(refs))
        ]
        self.parameters = _fields(tunable)
        part, columns = compilation.part, compilation.columns
        assert part
        inputs = [
            (columns.names.spell(port).removeprefix(part.prefix), refs)
            for port, refs in part.sensed.items()
        ]
        self.inputs = _fields([(label, plan.offsets(refs)) for label, refs in inputs])
        self.unread = {label for label, refs in inputs if used.isdisjoint(nodes_of(refs))}
        self.outputs = _fields(
            [(wire.text.removeprefix(part.prefix), columns.of(wire)) for wire in columns.wires]
        )

    def _signature(self, function: str) -> str:
        declared = _FUNCTIONS[function]
        return f"{declared.returns}{self.name}_{function}({declared.parameters.format(self.name)})"

    def _is_double(self, parameter: str) -> bool:
        return not self.dialect.single or parameter == SEED or parameter in self.functions.rests

    def _default(self, parameter: str) -> str:
        value = self.values[parameter]
        if parameter in self.functions.rests:
            value = within_range(value)
        return initializer(value, not self._is_double(parameter))

    def header(self, *remarks: str) -> str:
        code, name, real = Lines(self.dialect), self.name, self.dialect.real
        sizes, step = self.functions.sizes, self.plan.program.settings.step
        for remark in filter(None, remarks):
            code.add(comment(remark))
        code.add(comment(f"Call {name}_step every {format_time(step)}."))
        code.add(f"#ifndef BLOCKLOOP_{name}_H", f"#define BLOCKLOOP_{name}_H", "")
        code.add("#ifdef __cplusplus", 'extern "C" {', "#endif", "")
        code.add(f"#define {name}_STEP_SECONDS {float(step)!r}", "")
        structs = {"parameters": self.parameters, "inputs": self.inputs, "outputs": self.outputs}
        for struct, fields in structs.items():
            with code.block("typedef struct", f" {name}_{struct};\n"):
                for field, label, offsets in fields:
                    shape = "".join(f"[{size}]" for size in offsets.shape)
                    note = "" if label in (field, SEED) else f" {comment(label)}"
                    if struct == "inputs" and label in self.unread:
                        note = f" {comment(f'{label}: nothing reads it, so leave it 0')}"
                    is_double = struct == "parameters" and self._is_double(label)
                    code.add(f"{'double' if is_double else real} {field}{shape};{note}")
                if not fields:
                    code.add("char unused; /* C has no empty struct. */")
        with code.block("typedef struct", f" {name}_run;\n"):
            code.add(*RUN_FIELDS)
        with code.block("typedef struct", f" {name}_state;\n"):
            code.add(f"{name}_run run;", "int events;")
            code.add(f"{real} x[{max(sizes[Area.X], 1)}];", f"{real} memory[{sizes[Area.MEMORY]}];")
        for function, declared in _FUNCTIONS.items():
            code.add(comment(declared.purpose), f"{self._signature(function)};", "")
        code.add("#ifdef __cplusplus", "}", "#endif", "#endif")
        return str(code)

    def source(self) -> str:
        code, name = Lines(self.dialect), self.name
        code.add(comment("To change this file, change the diagram and export again."))
        code.add(f'#include "{name}.h"', "", "#include <math.h>", "")
        code.add(f"typedef {self.dialect.real} real;", f"typedef {name}_run run;")
        code.add(self.functions.text)
        with code.block(self._signature("defaults"), "\n"):
            items = [self._default(field.label) for field in self.parameters]
            code.add(f"static const {name}_parameters values = {{{', '.join(items) or 0}}};")
            code.add("*parameters = values;")
        with code.block(self._signature("set"), "\n"):
            code.add("(void)parameters;", f"state->events = {FRESH};")
            for field in self.parameters:
                if field.label == SEED:
                    code.add(f"state->run.seed = parameters->{field.name};")
                elif field.label in self.functions.rests:
                    rests = field._replace(offsets=self.functions.rests[field.label])
                    _transfer(code, field, "state->memory[{1}] = (real)parameters->{0};")
                    _transfer(code, rests, "state->memory[{1}] = rest(parameters->{0});")
                else:
                    _transfer(code, field, "state->memory[{1}] = parameters->{0};")
        with code.block(self._signature("init"), "\n"):
            code.add(f"const run zero = {{{', '.join('0' * len(RUN_FIELDS))}}};")
            code.add("state->run = zero;")
            code.each(self.functions.sizes[Area.MEMORY], "state->memory[i] = 0;")
            code.add(f"{name}_set(state, parameters);")
            code.add("start(&state->run, state->memory, state->x);", "return state->run.fault;")
        with code.block(self._signature("step"), "\n"):
            self._step(code)
        with code.block(self._signature("explain")), code.block("switch (fault)"):
            for number, cause in enumerate(self.plan.causes, 1):
                code.add(
                    f"case {number}: return {string(_meaning(cause, self.plan.program.settings))};"
                )
            code.add('default: return "no fault";')
        return str(code)

    def _step(self, code: Lines) -> None:
        width = max(self.functions.sizes[Area.ROW], 1)
        code.add("run *r = &state->run;", f"real row[{width}] = {{0}};")
        code.add("(void)in; (void)out;", "if (r->fault) return r->fault;")
        for field in self.inputs:
            _transfer(code, field, "state->memory[{1}] = in->{0};")
        code.add("outputs(r, state->memory, state->x, row, state->events);", "state->events = 0;")
        stops = [
            f" && r->fault != {number}"
            for number, cause in enumerate(self.plan.causes, 1)
            if isinstance(cause, Check) and isinstance(cause.error, StopRun)
        ]
        code.add(f"if (r->fault{''.join(stops)}) return r->fault;")
        for field in self.outputs:
            _transfer(code, field, "out->{0} = row[{1}];")
        code.add("if (!r->fault) advance(r, state->memory, state->x);", "return r->fault;")


def _transfer(code: Lines, field: _Field, statement: str) -> None:
    """Repeat a statement for each element of a field, {0}, and its offset, {1}."""
    shape, flat = field.offsets.shape, field.offsets.ravel()
    if flat.size > 1 and (np.diff(flat) == 1).all():
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        index = "".join(f"[i / {by} % {size}]" for by, size in zip(strides, shape, strict=True))
        element = field.name + ("[i]" if len(shape) == 1 else index)
        code.each(flat.size, statement.format(element, f"{flat[0]} + i"))
        return
    for position, offset in np.ndenumerate(field.offsets):
        code.add(statement.format(field.name + "".join(f"[{i}]" for i in position), offset))


def _meaning(cause: Cause, settings: Settings) -> str:
    if isinstance(cause, SolverFault):
        return str(cause.error(settings))
    if isinstance(cause, Place):
        return f"{'an output' if cause.area is Area.ROW else 'a state'} became NaN or infinite"
    text = "it stopped the run" if isinstance(cause.error, StopRun) else str(cause.error)
    return f"block '{cause.block}': {text or type(cause.error).__name__}"
