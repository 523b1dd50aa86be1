"""What sets the runs of a batch apart: a seed and some parameter values for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cases:
    values: dict[str, np.ndarray]
    """By parameter, a value for each run along the first axis: floats, or else objects."""
    seeds: np.ndarray

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, runs: Any) -> Cases:
        return Cases({name: values[runs] for name, values in self.values.items()}, self.seeds[runs])

    def of(self, run: int) -> dict[str, Any]:
        """One run's parameters, as `simulate` takes them."""
        return one_run(self.values, run)

    def grouped(self, names: Sequence[str]) -> Iterator[np.ndarray]:
        """The runs that share their values of `names`."""
        groups: dict[str, list[int]] = {}
        columns = (self.values[name].tolist() for name in names)
        for run, key in enumerate(zip(*columns, strict=True)):
            groups.setdefault(repr(key), []).append(run)
        return map(np.array, groups.values())


def one_run(values: Mapping[str, np.ndarray], run: int) -> dict[str, Any]:
    """That run's values, as plain numbers and lists."""
    return {name: column[run : run + 1].tolist()[0] for name, column in values.items()}
