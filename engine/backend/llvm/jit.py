"""Turns LLVM IR into machine code in this process. No C compiler is involved."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from ...errors import DiagramError
from ...host.files import replacing
from ...host.forks import held_during_fork
from ...numerics import solvers

_KERNEL_SOURCES = Path(__file__).with_name("kernel.py"), Path(solvers.__file__)
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_PASSES = """
    always_inliner global_dead_code_eliminate sroa instruction_combine simplify_cfg
    dead_store_elimination
"""
# Not new_gvn: on some loops it aborts the process.

# llvmlite takes its own lock in each call, also from a destructor or from numba.
held_during_fork(llvm.ffi.lib._lock)
_lock = held_during_fork(threading.RLock())


@functools.cache
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_width() -> int:
    features = _host()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def _machine(level: int = 2) -> Any:
    cpu, features = _host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


class _Kernel(NamedTuple):
    name: str
    ir: str


@functools.cache
def _kernel(solver: str) -> _Kernel:
    """A solver's loop over the ticks. numba runs once for each version of the source."""
    sources = b"".join(path.read_bytes() for path in (*_KERNEL_SOURCES, Path(__file__)))
    version = sources + f"{llvmlite.__version__} {_host()}".encode()
    name = f"kernel-{solver}-{hashlib.sha256(version).hexdigest()[:20]}.json"
    cached = platformdirs.user_cache_path("blockloop") / name
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        stored = json.loads(cached.read_bytes())
        # Altered IR could crash the process, or give wrong numbers.
        if stored["checksum"] == _checksum(name, stored["kernel"]):
            return _Kernel(*stored["kernel"])
    kernel = _build_kernel(solver)
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cached) as draft:
            draft.write_text(json.dumps({"checksum": _checksum(name, kernel), "kernel": kernel}))
    return _Kernel(*kernel)


def _checksum(name: str, kernel: Any) -> str:
    return hashlib.sha256(json.dumps([name, kernel]).encode()).hexdigest()


def _build_kernel(solver: str) -> Any:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    # Optimising would peel the loop, and with it copy each diagram's code.
    environment["NUMBA_OPT"] = "0"
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-P", *map(str, _KERNEL_SOURCES), solver]
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise DiagramError(
            f"numba cannot build the solvers ({cause}). Check the install with `pip check`"
        )
    return json.loads(done.stdout)


def kernel_name(solver: str) -> str:
    with _lock:
        return _kernel(solver).name


class MachineCode:
    """The compiled `exports` of a module. With a `solver`, its kernel is linked in.

    Code that is not `optimized` computes the same bits, and compiles several times as fast.
    """

    def __init__(
        self, source: str, exports: tuple[str, ...], solver: str = "", optimized: bool = True
    ) -> None:
        with _lock:
            machine = _machine(2 if optimized else 0)
            self._context = llvm.create_context()
            module = llvm.parse_assembly(source, self._context)
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            if solver:
                kernel = llvm.parse_assembly(_kernel(solver).ir, self._context)
                kernel.triple, kernel.data_layout = module.triple, module.data_layout
                for function in kernel.functions:
                    if not function.is_declaration:
                        function.add_function_attribute("alwaysinline")
                module.link_in(kernel)
            for function in module.functions:
                if not function.is_declaration and function.name not in exports:
                    function.linkage = "internal"
            passes, loop_passes, builder = _passes()
            if optimized:
                passes.run(module, builder)
            if solver:
                loop_passes.run(module.get_function("steps"), builder)
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
            self.module = module

    def entry(self, name: str) -> Callable[[int, int], int]:
        return _ENTRY(self.address(name))

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def set_pointer(self, name: str, function: Any) -> None:
        if address := self._engine.get_global_value_address(name):
            pointer = ctypes.c_void_p.from_address(address)
            pointer.value = ctypes.cast(function, ctypes.c_void_p).value

    def __del__(self) -> None:
        # The engine must go before the context that owns its module.
        if hasattr(self, "_engine"):
            self._engine.close()


@functools.cache
def _passes() -> Any:
    """The graph is already folded, merged and vectorised, so a few passes do what -O2 would.

    Only the loop over the ticks gets more. They are made once: llvmlite leaks each pass manager.
    """
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES.split():
        getattr(passes, f"add_{name}_pass")()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(_machine(), options)
    return passes, builder.getFunctionPassManager(), builder
