"""Writing files so that a failure or an interruption loses nothing."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from .errors import DiagramError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, suffixes: Collection[str]) -> Path:
    """Refuse now a path that could not be written later."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in suffixes:
        raise DiagramError(f"cannot write '{path}': its name should end in {' or '.join(suffixes)}")
    if target.is_dir():
        raise DiagramError(f"cannot write '{path}': it is a folder. Name a file")
    try:
        if target.exists():
            target.open("ab").close()
        tempfile.TemporaryFile(dir=target.resolve().parent).close()
    except OSError as error:
        raise DiagramError(
            f"cannot write '{path}': {error.strerror}. Choose a folder that exists and is writable"
        ) from None
    return target


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` once the writing has succeeded."""
    target = target.resolve()
    draft = target.with_name(f".{os.urandom(6).hex()}{target.suffix.lower()}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
