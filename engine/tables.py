"""Writes recorded values in the four result formats."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from .files import PathLike, check_writable, replacing

FORMATS = (".csv", ".npz", ".mat", ".parquet")
Named = Mapping[str, np.ndarray]


def save_table(path: PathLike, arrays: Callable[[], Named], columns: Callable[[], Named]) -> None:
    """`.npz` and `.mat` files get the arrays, the others the flat columns."""
    target = check_writable(path, FORMATS)
    suffix = target.suffix.lower()
    with replacing(target) as draft:
        _WRITERS[suffix](draft, arrays() if suffix in (".npz", ".mat") else columns())


def unique(names: Iterable[str]) -> list[str]:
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
    variables = dict(zip(unique(map(matlab_name, arrays)), arrays.values(), strict=True))
    scipy.io.savemat(path, variables, oned_as="column")


_WRITERS = {".csv": _csv, ".parquet": _parquet, ".npz": write_npz, ".mat": _mat}
