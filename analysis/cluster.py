"""Carries out the runs of an ensemble on a Dask cluster."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import io
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import distributed

from ..engine import Cases, Ensemble, held_during_fork, is_local
from .workers import Chunk, Deliver, Worker

_TASKS_PER_THREAD = 8
_TASK_FLOATS = 1 << 23
_building = held_during_fork(threading.RLock())


def run_on_cluster(
    ensemble: Ensemble,
    cases: Cases,
    deliver: Deliver,
    progress: Callable[[float], object],
    client: Any,
) -> None:
    threads = max(sum(client.nthreads().values()), 1)
    most = max(_TASK_FLOATS // (ensemble.rows * max(len(ensemble.columns.labels), 1)), 1)
    size = min(-(-len(cases) // (8 * threads * _TASKS_PER_THREAD)) * 8, most)
    # A task, not scattered data: the scheduler can make it again when a worker dies.
    job = client.submit(bytes, _pack(ensemble))
    parts = [slice(start, start + size) for start in range(0, len(cases), size)]
    waiting = {client.submit(_run, job, cases[part], pure=False): part for part in parts}
    try:
        for future in distributed.as_completed(waiting):
            deliver(waiting.pop(future), future.result())
            progress(0)
    finally:
        client.cancel(list(waiting))


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Also sends what a worker lacks: data files, and the user's own modules."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path) and value.is_file():
            return _unpack_file, (value.name, value.read_bytes())
        if isinstance(value, functools.cached_property):
            # It holds a lock, which cannot be pickled.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, ModuleType) and (modules := _own_modules_in(value)):
            return ModuleType, (value.__name__,), modules
        return super().reducer_override(value)


def _own_modules_in(package: ModuleType) -> dict[str, ModuleType]:
    """The user's modules in a package that has no __init__.py, and so no code to send."""
    if getattr(package, "__file__", None) or not hasattr(package, "__path__"):
        return {}
    return {
        name: member
        for name, member in vars(package).items()
        if isinstance(member, ModuleType) and is_local(vars(member))
    }


def _pack(ensemble: Ensemble) -> bytes:
    package = __name__.split(".")[0]
    sent = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            is_own = getattr(module, "__name__", "") == name and getattr(module, "__file__", None)
            if (
                is_own
                and is_local(vars(module))
                and name.split(".")[0] != package
                and name not in sent
            ):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        stream = io.BytesIO()
        _Packer(stream).dump(
            (ensemble.diagram, ensemble.overrides, ensemble.options, ensemble.last_only)
        )
    return stream.getvalue()


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="blockloop-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _unpack_file(name: str, content: bytes) -> Path:
    path = _folder() / f"{hashlib.sha256(content).hexdigest()[:16]}-{name}"
    if not path.exists():
        path.write_bytes(content)
    return path


@functools.lru_cache(maxsize=4)
def _ensemble(job: bytes) -> Ensemble:
    return Ensemble(*pickle.loads(job))


def _run(job: bytes, cases: Cases) -> Chunk | None:
    with _building:
        worker = Worker(_ensemble(job))
    return worker.run(cases)
