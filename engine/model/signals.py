"""The spelling of signals: `car`, `plant.position[0:2]`, `motor/lag`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import listed, shown, suggest

_SIGNAL = re.compile(r"([^.\[\]]+)(?:\.([^.\[\]]+))?((?:\s*\[[^\[\]]+\])*)")


class Port(NamedTuple):
    """An output of a block of the flattened diagram."""

    block: str
    name: str


class Wire(NamedTuple):
    """An output, or a part of it."""

    port: Port
    base: str
    """The output as the author spelled it."""
    indices: tuple[Any, ...] = ()
    suffix: str = ""

    @property
    def text(self) -> str:
        return self.base + self.suffix

    def elements(self, shape: tuple[int, ...]) -> np.ndarray:
        """The flat positions that this wire takes from an output of that shape."""
        return np.ravel(self.pick(np.arange(math.prod(shape)).reshape(shape)))

    def pick(self, value: Any) -> Any:
        """This wire's part of the output's value."""
        whole = value.shape
        try:
            for index in self.indices:
                value = value[index]
            if not value.size:
                raise IndexError
        except IndexError:
            size = f"has the shape {whole}" if whole else "is a scalar"
            raise ValueError(
                f"'{self.text}' does not exist: '{self.base}' {size}. Indices start at 0"
            ) from None
        return value


@dataclass(frozen=True)
class SignalNames:
    """The outputs of the author's blocks and subsystems. Under "" is what the bare name means."""

    outputs: Mapping[str, Mapping[str, Port]]

    def resolve(self, text: str, prefix: str = "") -> Wire:
        match = _SIGNAL.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match:
            raise ValueError(
                f"{shown(text)} is no signal. Write 'block', 'block.port' or 'block[0]'"
            )
        block, port, suffix = match[1].strip(), match[2] or "", match[3].replace(" ", "")
        outputs = self.outputs.get(prefix + block)
        if outputs is None:
            near = [name.removeprefix(prefix) for name in self.outputs if name.startswith(prefix)]
            raise ValueError(f"there is no block '{block}'. {suggest(block, near)}")
        if port not in outputs:
            names = [name for name in outputs if name]
            if port or not names:
                raise ValueError(f"'{block}' has no output '{port or 'y'}'. {suggest(port, names)}")
            choices = listed(f"{block}.{name}" for name in names)
            raise ValueError(f"'{block}' has several outputs. Choose from: {choices}")
        indices = tuple(map(_index, re.findall(r"\[(.*?)\]", suffix))) if suffix else ()
        return Wire(outputs[port], prefix + block + (f".{port}" if port else ""), indices, suffix)

    def spell(self, port: Port) -> str:
        """The shortest name of an output."""
        is_bare = port.block not in self.outputs or self.outputs[port.block].get("") == port
        return port.block if is_bare else ".".join(port)


def block_of(signal: str) -> str:
    """The block or subsystem of its own diagram that a signal comes from."""
    return re.split(r"[./\[]", signal, maxsplit=1)[0].strip()


def names_in(signal: Any) -> set[str]:
    """What a wire is called, in lower case: its block, and its port unless that is just `y`."""
    match = _SIGNAL.fullmatch(signal.strip()) if isinstance(signal, str) else None
    if not match:
        return set()
    names = {match[1].rpartition("/")[2].strip()} | ({match[2]} - {None, "y"})
    return {name.casefold() for name in names}


def _index(text: str) -> tuple[Any, ...]:
    try:
        return tuple(
            slice(*[int(end) if end else None for end in axis.split(":")])
            if ":" in axis
            else int(axis)
            for axis in text.split(",")
        )
    except (ValueError, TypeError):
        raise ValueError(f"[{text}] is no index. Write [2] or [0:2]") from None
