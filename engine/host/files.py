"""Writing files so that a slip, a failure or an interruption loses nothing.

Before its work, a command tells `protect` what it reads and `claim` what it will write, in any
order. `open_diagram` and `check_outputs` in `cli/options.py` do so for diagrams, results and plots.

    protect(*logs)
    out = claim(out or f"{logs[0].stem}_arx.npz", MODEL)
    plot = claim(out.with_suffix(".png"), OWN_PLOT)

A claim is refused if the command reads that file or has claimed it already, or if the file exists
and is not of the claimed `FileKind`. Each kind is defined beside its writer. A Python call claims
only the names that it derives: to replace the file that it is given is its job. Every writer then
writes through `replacing`.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import DiagramError

PathLike = str | os.PathLike[str]


class FileKind(NamedTuple):
    """A kind of file that blockloop writes."""

    noun: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]
    """Whether a file looks like one. It may raise an error where it cannot read the file."""


@dataclass
class _Command:
    read: list[PathLike] = field(default_factory=list)
    claimed: list[Path] = field(default_factory=list)
    rewritten: list[Path] = field(default_factory=list)


_COMMAND: ContextVar[_Command] = ContextVar("command")


@contextlib.contextmanager
def one_command() -> Iterator[None]:
    """The span within which `protect` and `claim` remember their files."""
    token = _COMMAND.set(_Command())
    try:
        yield
    finally:
        _COMMAND.reset(token)


def protect(*paths: PathLike) -> None:
    """Keep the command from replacing these files. A path that names no file does no harm."""
    command = _COMMAND.get(_Command())
    command.read += paths
    for target in command.claimed:
        if target not in command.rewritten:
            _refuse_if_read(target, paths)


def claim(path: PathLike, kind: FileKind, *, even_if_read: bool = False) -> Path:
    """Refuse now a file that the command must not or could not write later.

    `even_if_read` is for a file that the command is meant to read and then write anew.
    """
    command, target = _COMMAND.get(_Command()), Path(path).expanduser()
    if even_if_read:
        command.rewritten.append(target)
    else:
        _refuse_if_read(target, command.read)
    check_writable(path, kind.suffixes)
    for other in command.claimed:
        if other.resolve() == target.resolve() or _is_same_file(other, target):
            raise DiagramError(f"'{other}' and '{target}' are one file. Give each output its own")
    if has_content(target) and not _is_of_kind(target, kind):
        raise DiagramError(
            f"will not replace '{path}': it is no {kind.noun} as blockloop wrote it. "
            "Choose another name, or move or delete that file"
        )
    command.claimed.append(target)
    return target


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _is_of_kind(path: Path, kind: FileKind) -> bool:
    try:
        return kind.recognises(path)
    except Exception:  # Each format's library has errors of its own for a foreign file.
        return False


def _refuse_if_read(target: Path, read: Collection[PathLike]) -> None:
    if target.exists() and any(_is_same_file(target, path) for path in read):
        raise DiagramError(
            f"will not replace '{target}': this command reads it. Choose another name"
        )


def _is_same_file(target: Path, other: PathLike) -> bool:
    try:
        return target.samefile(Path(other).expanduser())
    except (OSError, RuntimeError, ValueError):
        return False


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
