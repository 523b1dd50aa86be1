"""Puts the arguments of a NumPy call in one form, whichever of them were given by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

_NAMEABLE = inspect.Parameter.POSITIONAL_OR_KEYWORD


def in_standard_form(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments by position, and by name the options not at their default."""
    if isinstance(function, np.ufunc):
        args, out = args[: function.nin], args[function.nin :]
        return list(args), kwargs | {"out": out} if out else kwargs
    required, defaults = _parameters(function)
    if len(args) == len(required) and not kwargs:
        return list(args), kwargs
    positional = list(args)
    options = dict(kwargs)
    for name in required[len(args) :]:
        if name in options:
            positional.append(options.pop(name))
    if required and len(args) <= len(required) + len(defaults):
        options |= zip(defaults, positional[len(required) :], strict=False)
        del positional[len(required) :]
    return positional, {
        name: value
        for name, value in options.items()
        if name not in defaults or value is not defaults[name]
    }


@functools.cache
def _parameters(function: Any) -> tuple[list[str], dict[str, Any]]:
    """The required parameters, and with their defaults the optional ones that have a position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        # Before NumPy 2.4, those written in C do not tell. Their rules keep NumPy's order.
        return [], {}
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, _NAMEABLE)]
    optional = [p for p in positional if p.default is not p.empty]
    if any(p.kind != _NAMEABLE for p in optional):
        return [], {}
    required = [p.name for p in positional if p.default is p.empty]
    return required, {p.name: p.default for p in optional}
