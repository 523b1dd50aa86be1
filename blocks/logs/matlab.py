"""Reads `.mat` files: arrays, structures, tables, and the objects that Simulink logs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import matio
import numpy as np
import pandas as pd
from matio.utils import MatlabOpaque

from ...engine import DiagramError
from .arrays import Name, columns_of, tables_of
from .table import Table, numbered

Arrays = Iterator[tuple[Name, np.ndarray]]


def read_mat(path: Path) -> list[Table]:
    if h5py.is_hdf5(path):
        _check_hdf5(path)
    variables = {k: v for k, v in matio.load_from_mat(path).items() if not k.startswith("__")}
    arrays = dict(_members((), variables))
    matrix = arrays.get(("ans",))
    if len(arrays) == 1 and matrix is not None and matrix.ndim == 2:
        # Simulink's To File block writes this, with the time in the first row.
        return [Table(path, numbered(columns_of("ans", matrix.T) | {"time": matrix[0]}))]
    return tables_of(path, arrays)


def _check_hdf5(path: Path) -> None:
    """Version 7.3 is HDF5, whose data may be that of any other file on this machine."""
    with h5py.File(path) as file:
        if file.visititems_links(lambda name, link: _leads_outside(file, name, link) or None):
            raise DiagramError("it refers to other files. Load it in MATLAB and save it again")
        if "#sigstream#" in file:
            raise DiagramError(
                "Simulink's 'Log data to file' wrote it. Load it in MATLAB and save it again"
            )


def _leads_outside(file: Any, name: str, link: Any) -> bool:
    if not isinstance(link, h5py.HardLink):
        return True
    item = file[name]
    return isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)


def _members(name: Name, members: Mapping[str, Any]) -> Arrays:
    for key, value in members.items():
        yield from _arrays((*name, str(key)), value)


def _arrays(name: Name, value: Any) -> Arrays:
    """Each array within a value."""
    if isinstance(value, pd.DataFrame):
        table = value.reset_index(drop=value.index.dtype.kind not in "mM", names="Time")
        yield from (((*name, str(key)), np.asarray(column)) for key, column in table.items())
    elif isinstance(value, MatlabOpaque):
        yield from _object(name, value)
    elif isinstance(value, np.void) and value.dtype.names:
        yield from _members(name, {field: value[field] for field in value.dtype.names})
    elif isinstance(value, np.ndarray) and (value.dtype.names or value.dtype == object):
        for index, item in enumerate(value.ravel("F")):
            yield from _arrays(_indexed(name, index) if value.size > 1 else name, item)
    elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biufmM":
        # In its logs of matrices Simulink puts time last. A saved result has no structures.
        is_last = value.ndim > 2 and len(name) > 1
        yield name, np.squeeze(np.moveaxis(value, -1, 0) if is_last else value)


def _object(name: Name, value: Any) -> Arrays:
    """Objects of other classes hold no logs."""
    kind = value.classname
    if kind == "Simulink.SimulationOutput":
        yield from _arrays(name, _property(value, "Data"))
    elif kind == "Simulink.SimulationData.Dataset":
        elements = _property(_property(value, "Storage"), "Elements")
        labels = [_text(_property(element, "Name")) for element in np.ravel(elements)]
        for index, (label, element) in enumerate(zip(labels, np.ravel(elements), strict=True)):
            is_named = label and labels.count(label) == 1
            yield from _arrays((*name, label) if is_named else _indexed(name, index), element)
    elif kind.startswith("Simulink.SimulationData."):
        yield from _arrays(name, _property(value, "Values"))
    elif kind == "timeseries":
        yield from _members(name, _timeseries(value))


def _timeseries(series: Any) -> dict[str, Any]:
    clock = _property(series, "TimeInfo")
    times, data = _property(clock, "Time_"), _property(series, "Data_")
    start, step, count = (_property(clock, key) for key in ("Start_", "Increment_", "Length"))
    if _is_empty(times) and not _is_empty(step):
        times = start.item() + step.item() * np.arange(count.item())
    if _is_empty(data):
        data = _property(_property(series, "Storage_"), "Data")
    return {f"Time ({_text(_property(clock, 'Units')) or 'seconds'})": times, "Data": data}


def _property(owner: Any, name: str) -> Any:
    properties = getattr(owner, "properties", None)
    if not isinstance(properties, dict):
        return None
    # A class that saves itself does so as one structure.
    saved = properties.get("any")
    if isinstance(saved, np.ndarray) and name in (saved.dtype.names or ()):
        return saved[name].flat[0]
    return properties.get(name)


def _is_empty(value: Any) -> bool:
    return not (isinstance(value, np.ndarray) and value.size)


def _text(value: Any) -> str:
    return "" if _is_empty(value) else str(value.flat[0])


def _indexed(name: Name, index: int) -> Name:
    return (*name[:-1], f"{name[-1]}[{index}]")
