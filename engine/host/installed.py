"""Tells the user's own code from what is installed."""

from __future__ import annotations

import csv
import functools
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

_STANDARD_LIBRARY = Path(functools.__file__).resolve().parent
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def is_local(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of the user's own Python.

    Scripts, notebooks and editable projects are. What a distribution installed is not.
    """
    if file := namespace.get("__file__"):
        return _is_local_file(file)
    # A package without __init__.py has no code. Each of its modules is judged by itself.
    return namespace.get("__spec__") is None or "__path__" in namespace


@functools.cache
def _is_local_file(file: str) -> bool:
    path = Path(file).resolve()
    if path.is_relative_to(_STANDARD_LIBRARY) or path.name.endswith(tuple(EXTENSION_SUFFIXES)):
        return False
    if any(folder.name in _PACKAGE_FOLDERS for folder in path.parents):
        return False
    return not any(
        path.relative_to(folder).as_posix() in _installed_in(folder) for folder in path.parents
    )


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The files that `pip install --target` put here. The user's own may lie among them."""
    files: set[str] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        lines = record.read_text(encoding="utf-8").splitlines()
        files.update(row[0] for row in csv.reader(lines) if row)
    return frozenset(files)
