"""Writes recorded values in the four result formats, and tells such files from a user's own."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from ..host.files import FileKind, PathLike, check_writable, replacing

FORMATS = (".csv", ".npz", ".mat", ".parquet")
_SHORTEST = re.compile(r"-?(\d+(\.\d*[1-9])?(e[-+]\d+)?|inf|nan)")
"""A number as Arrow writes it: 0 and 1.5, never 0.0 or 1.50."""
Named = Mapping[str, np.ndarray]


def save_table(path: PathLike, arrays: Callable[[], Named], columns: Callable[[], Named]) -> None:
    """`.npz` and `.mat` files get the arrays, the others the flat columns."""
    target = check_writable(path, FORMATS)
    suffix = target.suffix.lower()
    with replacing(target) as draft:
        _WRITERS[suffix](draft, arrays() if suffix in (".npz", ".mat") else columns())


def unique_names(names: Iterable[str]) -> list[str]:
    """The names, each repeat with `_` added."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def _csv(path: Path, columns: Named) -> None:
    import pyarrow
    import pyarrow.csv

    header = io.StringIO()
    # A spreadsheet would run a cell that starts like a formula.
    names = [f"'{name}" if name.startswith(tuple("=+-@")) else name for name in columns]
    csv.writer(header, lineterminator="\n").writerow(names)
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
    rows = len(next(iter(columns.values())))
    batch = max(1024, 4_000_000 // len(columns))
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        for start in range(0, rows, batch):
            table = pyarrow.table({k: v[start : start + batch] for k, v in columns.items()})
            pyarrow.csv.write_csv(table, file, options)


def _parquet(path: Path, columns: Named) -> None:
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(dict(columns)), path, use_dictionary=False)


def write_npz(path: Path, arrays: Named) -> None:
    # np.savez takes names as keywords, so a signal could not be called `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def matlab_name(name: str) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:56]
    return word if word[:1].isalpha() else f"x{word}"


def _mat(path: Path, arrays: Named) -> None:
    import scipy.io

    if any(array.nbytes >= 2**31 for array in arrays.values()):
        raise OSError("a .mat file holds at most 2 GB per signal. Save as .npz or .parquet")
    variables = dict(zip(unique_names(map(matlab_name, arrays)), arrays.values(), strict=True))
    scipy.io.savemat(path, variables, oned_as="column")


def _is_table(path: Path) -> bool:
    """Whether a file has our first columns, and the habits of the library that we write with."""
    names, is_alike = _INSPECTORS[path.suffix.lower()](path)
    return is_alike and (names[0] in ("time", "updates") or names[:2] == ["run", "time"])


def _inspect_csv(path: Path) -> tuple[list[str], bool]:
    with path.open(encoding="utf-8", newline="") as file:
        header, rows = file.readline(), file.readlines(100_000)
    # Further on, a sweep's rows hold text too.
    width = 2 if header.startswith("run,") else None
    cells = (cell for row in rows for cell in row.removesuffix("\n").split(",")[:width])
    return header.removesuffix("\n").split(","), all(map(_SHORTEST.fullmatch, cells))


def _inspect_parquet(path: Path) -> tuple[list[str], bool]:
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(path)
    return schema.names, not schema.metadata


def _inspect_npz(path: Path) -> tuple[list[str], bool]:
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()], True


def _inspect_mat(path: Path) -> tuple[list[str], bool]:
    import scipy.io

    with path.open("rb") as file:
        by_scipy = b"MAT-file Platform" in file.read(128)  # MATLAB puts a comma in.
    return [name for name, *_ in scipy.io.whosmat(path)], by_scipy


_WRITERS = {".csv": _csv, ".parquet": _parquet, ".npz": write_npz, ".mat": _mat}
_INSPECTORS = {
    ".csv": _inspect_csv,
    ".parquet": _inspect_parquet,
    ".npz": _inspect_npz,
    ".mat": _inspect_mat,
}
RESULT_FILE = FileKind("result", FORMATS, _is_table)
"""The rows of a run or a sweep, or a learning curve."""
