"""Makes the cases of a sweep, from lists of values and from random draws."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine import (
    Cases,
    Context,
    Definition,
    DiagramError,
    Model,
    Origin,
    read_option,
    shown,
    whole_number,
)

MAX_RUNS = 100_000_000


def column(name: str, values: Any) -> np.ndarray:
    """A list of values as an array with a run on each row."""
    if isinstance(values, str | Mapping) or not np.iterable(values) or not len(values):  # type: ignore[arg-type]
        raise DiagramError(
            f"'{name}' = {shown(values)}: give a list with a value for each run. "
            "One value for all goes in `parameters`",
            name,
        )
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind in "biuf":
        if np.isnan(array).any():
            run = np.argwhere(np.isnan(array))[0, 0]
            raise DiagramError(f"'{name}' is NaN in run {run}. Give a number", name)
        return array.astype(float)
    return np.fromiter(values, object)


def make_cases(model: Model, values: Mapping[str, Any], grid: bool, runs: int | None) -> Cases:
    """`model` has the swept parameters overridden, so those are not drawn."""
    if runs is not None:
        whole_number("runs", runs)
    if not values and runs is None:
        raise DiagramError("there is nothing to sweep. Give lists of values, or a number of runs")
    columns = {name: column(name, given) for name, given in values.items()}
    lengths = [len(given) for given in columns.values()]
    if not grid and len(set(lengths)) > 1:
        counts = ", ".join(f"{name} has {len(given)}" for name, given in columns.items())
        raise DiagramError(
            f"the lists differ in length: {counts}. Make them equal, or sweep a grid"
        )
    points = math.prod(lengths) if grid else max(lengths, default=1)
    if points * (runs or 1) > MAX_RUNS:
        raise DiagramError(f"the sweep has over {MAX_RUNS:,} runs. Use fewer, or split it")
    if grid and columns:
        picks = np.indices(lengths).reshape(len(lengths), -1)
        columns = {name: columns[name][pick] for name, pick in zip(columns, picks, strict=True)}
    seeds = (
        _seeds(columns.pop("seed"))
        if "seed" in columns and "seed" not in model.definitions
        else None
    )
    if runs is None:
        return Cases(columns, np.full(points, model.settings.seed) if seeds is None else seeds)
    if seeds is not None:
        raise DiagramError("`runs` makes its own seeds. Give either runs or a list of seeds")
    # Each point meets the same draws, so that differences between points are not chance.
    drawn = monte_carlo(model.definitions, runs, model.settings.seed)
    drawn = drawn[np.tile(np.arange(runs), points)]
    return Cases(
        {k: np.repeat(v, runs, axis=0) for k, v in columns.items()} | drawn.values, drawn.seeds
    )


def _seeds(given: np.ndarray) -> np.ndarray:
    doubtful = (
        given.tolist()
        if given.dtype == object
        else [given.min(), given.max(), *given[given % 1 != 0][:1]]
    )
    for seed in doubtful:
        read_option("seed", seed, Origin())
    return given.astype(np.int64)


def monte_carlo(definitions: Mapping[str, Definition], runs: int, seed: int) -> Cases:
    """Draws from each parameter's distribution. Run n is the same however many there are."""
    seeds = np.floor(Context("runs", seed=seed, tick=np.arange(runs)).uniform() * 2**48)
    values = {
        name: _draw(Context(name, "parameter", seed=seeds[:, None]), *item.distribution, item.value)
        for name, item in definitions.items()
        if item.distribution
    }
    return Cases(values, seeds.astype(np.int64))


def _draw(context: Context, kind: str, given: Any, nominal: Any) -> np.ndarray:
    if kind == "choice":
        return np.asarray(
            column(context.name, given)[(context.uniform(1)[:, 0] * len(given)).astype(int)]
        )
    first, second = (np.ravel(item) for item in given)
    if kind == "normal":
        drawn = first + second * context.normal(np.size(nominal))
    else:
        share = context.uniform(np.size(nominal))
        drawn = (
            first + (second - first) * share
            if kind == "uniform"
            else first * (second / first) ** share
        )
    return np.reshape(drawn, (-1, *np.shape(nominal)))
