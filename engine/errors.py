"""The exceptions that users meet, and help in wording them."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np


class DiagramError(ValueError):
    """Something is wrong before the run.

    `key` is the parameter, port or setting at fault and `blocks` are the blocks at fault, where
    they are known.
    """

    def __init__(self, message: str, key: str = "", blocks: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.key = key
        self.blocks = tuple(blocks)

    @property
    def is_located(self) -> bool:
        """Whether the message starts with a file and a line."""
        return bool(re.match(r"(?:\w:)?[^:]+:\d+: ", str(self)))


class UnknownSignal(DiagramError, KeyError):
    """No such signal exists, or it was not recorded."""

    def __str__(self) -> str:
        return str(self.args[0])


class SimulationError(RuntimeError):
    """The run cannot go on. `result` holds the rows so far."""

    def __init__(self, message: str, block: str = "", time: float = 0, result: Any = None) -> None:
        super().__init__(message)
        self.block = block
        self.time = time
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the run. `result` holds the rows so far."""

    def __init__(self, result: Any) -> None:
        super().__init__("the run was interrupted; this exception's `result` holds its rows")
        self.result = result


class StopRun(Exception):
    """Raise this in a block's `output` to end the run normally at the present tick."""


def raised_in(method: str, error: BaseException) -> BaseException:
    """What an error from a block's method stands for. A run can end only where it has a row."""
    if isinstance(error, StopRun) and method in ("derivative", "jump"):
        return ValueError(f"StopRun cannot end a run from `{method}`. Raise it in `output`")
    return error


def fail_if(wrong: Any, error: Exception) -> None:
    """Raise if any element is true: now for numbers, and during the run for a traced signal."""
    wrong = np.any(wrong)
    if hasattr(wrong, "tracer"):
        wrong.tracer.fail_if(wrong, error)
    elif wrong:
        raise error


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them."""
    known = list(choices)
    folded = {choice.casefold(): choice for choice in known}
    if nearest := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"Choose from: {listed(known)}." if known else "There are none."


def listed(names: Iterable[str], most: int = 12) -> str:
    known = list(names)
    rest = f" and {len(known) - most} more" if len(known) > most else ""
    return ", ".join(known[:most]) + rest


def shown(value: object) -> str:
    """A value as a message quotes it: on one line, and short."""
    text = " ".join(repr(value.tolist() if hasattr(value, "tolist") else value).split())
    return text if len(text) <= 80 else text[:77] + "..."


def whole_number(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """An argument that counts something, as an int."""
    if (
        not isinstance(value, int | np.integer)
        or isinstance(value, bool)
        or not least <= value <= most
    ):
        end = "on" if most == math.inf else f"to {most:,}"
        raise DiagramError(
            f"{name} = {shown(value)}: it should be a whole number from {least} {end}", name
        )
    return int(value)


class Origin(dict[str, str]):
    """The `file:line` of each key of something read from a file; of the whole under ""."""

    def error(self, message: str, key: str = "", blocks: Iterable[str] = ()) -> DiagramError:
        place = self.get(key) or self.get("")
        return DiagramError(f"{place}: {message}" if place else message, key, blocks)
