"""The files of trained models: `.npz` archives of plain arrays, read without pickle."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import DiagramError, FileKind, PathLike, check_writable, replacing, write_npz

FORMAT = 1
MAX_BYTES = 1_000_000_000


def _is_model(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return {"format.npy", "kind.npy", "settings.npy"} <= set(archive.namelist())


MODEL = FileKind("trained model", (".npz",), _is_model)


def save_model(
    path: PathLike, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """`settings` is anything that JSON holds."""
    head = {"format": FORMAT, "kind": kind, "settings": json.dumps(dict(settings))}
    with replacing(check_writable(path, MODEL.suffixes)) as draft:
        write_npz(draft, {key: np.array(value) for key, value in head.items()} | dict(arrays))


def load_model(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings and the arrays of a model of that kind."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES // 10**9} GB")
            arrays = {
                member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(member))
                for member in members
            }
        version, found, settings = (
            arrays.pop(key).item() for key in ("format", "kind", "settings")
        )
        settings = dict(json.loads(settings))
    except OSError as error:
        raise DiagramError(f"cannot read the model '{path}': {error.strerror}") from None
    except (KeyError, TypeError, ValueError, MemoryError, zipfile.BadZipFile):
        raise DiagramError(f"'{path}' is no whole blockloop model. Save it again") from None
    if version != FORMAT:
        raise DiagramError(f"'{path}' has format {version}, not {FORMAT}. Upgrade blockloop")
    if found != kind:
        raise DiagramError(f"'{path}' holds a model of the kind '{found}'. Give one of '{kind}'")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise DiagramError(
                f"'{name}' in the model '{path}' is not finite numbers. Fit it again"
            )
    return settings, arrays
