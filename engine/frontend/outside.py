"""What compiling reads besides the diagram: the variables of the user's code, and files.

The first `set` of a block's own number compiles again, and must not take in later changes to them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..block import field_values
from ..errors import DiagramError
from ..formula import map_leaves
from ..tracing.surroundings import Surroundings
from ..tracing.template import has_users_code
from .survey import Survey


class Outside:
    """As it stood when a model was first compiled."""

    def __init__(self, survey: Survey) -> None:
        self._variables = Surroundings(survey.tracer.stand_ins.is_users)
        self._files: dict[Path, object] = {}
        # A function that is called during the run is meant to see changes, and may write files.
        called = {id(call.function) for call in survey.tracer.calls}
        callers = {call.block for call in survey.tracer.calls}
        for name, instance in survey.model.instances.items():
            values = field_values(instance.block).values()
            if has_users_code(instance):
                self._variables.add([instance.kind, *(v for v in values if id(v) not in called)])
            if name not in callers or not has_users_code(instance):
                map_leaves([v for v in values if isinstance(v, Path | list)], self._note_file)

    def _note_file(self, value: object) -> None:
        if isinstance(value, Path):
            self._files[value] = _version(value)

    @contextlib.contextmanager
    def as_at_first(self) -> Iterator[None]:
        for path, version in self._files.items():
            if _version(path) != version:
                raise DiagramError(
                    f"'{path}' has changed since this Simulation was made, and this change would "
                    "read it again. Make a new Simulation, or use a diagram parameter for the value"
                )
        with self._variables.as_at_first():
            yield


def _version(path: Path) -> object:
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_mtime_ns, status.st_size
