"""Many runs of one diagram."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..engine import (
    ENDLESS,
    Cases,
    Device,
    Diagram,
    DiagramError,
    Ensemble,
    Interrupted,
    Structural,
    compile,
    shown,
    whole_number,
)
from .cases import column, make_cases
from .origins import name_origins
from .runs import Runs
from .workers import Chunk, Deliver, core_count, interpret, run_on_cores, run_on_gpu

Progress = Callable[[float], object]
_KEPT_ENSEMBLES = 16


def sweep(
    diagram: Diagram,
    values: Mapping[str, Any] | None = None,
    *,
    runs: int | None = None,
    grid: bool = False,
    keep: str = "all",
    parameters: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Runs:
    """Run a diagram once for each item of the lists in `values`, or each point of their `grid`.

    `runs` draws the parameters that have a distribution, and a seed, that many times for each
    point. `keep="last"` keeps only the last row. `parameters` and `options` are as for `simulate`;
    besides, `threads` limits the cores, and `client` is a Dask client. `device="cuda"` runs on a
    GPU, where `dtype` may be "float32". `progress` gets the share that is done.
    """
    sweeper = Sweeper(diagram, parameters, keep, **options)
    return sweeper.run(sweeper.cases(values or {}, grid, runs), progress)


class Sweeper:
    """Runs sets of cases, and compiles only for structural values that it has not just met."""

    def __init__(
        self,
        diagram: Diagram,
        parameters: Mapping[str, Any] | None,
        keep: str,
        *,
        threads: int | None = None,
        client: Any = None,
        device: str = "cpu",
        dtype: Any = "float64",
        compiled: bool = True,
        **options: Any,
    ) -> None:
        if keep not in ("all", "last"):
            raise DiagramError(f"keep = {shown(keep)}: it should be 'all' or 'last'")
        if threads is not None:
            whole_number("threads", threads, most=4096)
        self.device = Device.of(device, dtype)
        if self.device.is_gpu and (client is not None or not compiled):
            raise DiagramError(
                "device 'cuda' goes with neither a cluster nor compiled=False. Choose one"
            )
        self.device.check_present()
        self.diagram, self.parameters, self.options = diagram, dict(parameters or {}), options
        self.last_only, self.threads, self.client = keep == "last", threads or core_count(), client
        self.compiled = compiled
        self._structural: set[str] = set()
        self._ensembles: dict[str, Ensemble] = {}

    @property
    def recompiles(self) -> bool:
        """Whether some parameter of the runs so far was structural."""
        return bool(self._structural)

    def cases(self, values: Mapping[str, Any], grid: bool, runs: int | None) -> Cases:
        for name in values:
            if name in self.parameters:
                raise DiagramError(f"'{name}' is both swept and set. Give it once", name)
        is_seed = {"seed"} - getattr(self.diagram, "parameters", {}).keys()
        first = {k: column(k, v)[:1].tolist()[0] for k, v in values.items() if k not in is_seed}
        model = compile(self.diagram, self.parameters | first, self.options).model
        return make_cases(model, values, grid, runs)

    def run(self, cases: Cases, progress: Progress | None = None, lenient: bool = False) -> Runs:
        """With `lenient`, values that a block refuses fail their run, not the sweep."""
        parts, refused = self._plan(cases, lenient)
        first = parts[0][1] if parts else self._any_ensemble(refused)
        results = Runs(cases, first.columns, first.settings, self.last_only)
        for run, error in refused.items():
            results.refuse(run, str(error))
        done = len(refused)

        def report(under_way: float = 0) -> None:
            if progress:
                progress((done + under_way) / len(cases))

        try:
            for runs, ensemble in (part for part in parts if len(part[0])):
                is_whole = len(runs) == len(cases)

                def deliver(
                    part: slice, chunk: Chunk, runs: Any = runs, of: Ensemble = ensemble
                ) -> None:
                    nonlocal done
                    results.take(
                        part if len(runs) == len(cases) else runs[part], chunk, of.settings
                    )
                    done += len(chunk.ticks)

                own, rows = (cases, results.rows) if is_whole else (cases[runs], None)
                self._carry_out(ensemble, own, rows, deliver, report)
            if not lenient:
                name_origins(results, parts)
        except KeyboardInterrupt:
            results.abandon()
            raise Interrupted(results) from None
        return results

    def _any_ensemble(self, refused: dict[int, DiagramError]) -> Ensemble:
        """One that says what is recorded, when every run is refused."""
        if not self._ensembles:
            raise next(iter(refused.values()))
        return next(iter(self._ensembles.values()))

    def _carry_out(
        self,
        ensemble: Ensemble,
        cases: Cases,
        rows: np.ndarray | None,
        deliver: Deliver,
        report: Progress,
    ) -> None:
        if not self.compiled:
            for run in range(len(cases)):
                deliver(slice(run, run + 1), interpret(ensemble, cases, run))
                report(0)
        elif self.device.is_gpu:
            run_on_gpu(ensemble, cases, rows, deliver, report)
        elif self.client is None:
            run_on_cores(ensemble, cases, rows, deliver, report, self.threads)
        else:
            from .cluster import run_on_cluster

            run_on_cluster(ensemble, cases, deliver, report, self.client)

    def _plan(
        self, cases: Cases, lenient: bool
    ) -> tuple[list[tuple[np.ndarray, Ensemble]], dict[int, DiagramError]]:
        """Split the runs by their structural values, and validate all before any starts."""
        self._structural |= {
            name for name, values in cases.values.items() if values.dtype == object
        }
        while True:
            refused: dict[int, DiagramError] = {}
            parts, known = [], len(self._structural)
            names = sorted(self._structural & cases.values.keys())
            for runs in cases.grouped(names) if names else [np.arange(len(cases))]:
                ensemble, errors = self._validate(cases, runs, names, lenient)
                refused |= errors
                if len(self._structural) > known:
                    break
                if ensemble:
                    parts.append((runs[~np.isin(runs, list(errors))] if errors else runs, ensemble))
            else:
                break
        if refused and not lenient:
            run, error = next(iter(refused.items()))
            values = ", ".join(f"{name} = {shown(v)}" for name, v in cases.of(run).items())
            raise DiagramError(f"run {run} ({values}): {error}", error.key, error.blocks) from None
        _check_alike([ensemble for _, ensemble in parts])
        return parts, refused

    def _validate(
        self, cases: Cases, runs: np.ndarray, fixed: list[str], lenient: bool
    ) -> tuple[Ensemble | None, dict[int, DiagramError]]:
        """An ensemble for runs that share their structure, and the runs that are refused."""
        refused: dict[int, DiagramError] = {}
        ensemble = None
        for run in map(int, runs):
            try:
                ensemble = self._ensemble(cases.of(run), fixed)
                break
            except DiagramError as error:
                refused[run] = error
                if not lenient:
                    return None, refused
        if ensemble:
            self._structural |= set(filter(ensemble.parameters.is_structural, cases.values))
            try:
                own = cases.values if len(runs) == len(cases) else cases[runs].values
                refused |= {int(runs[i]): e for i, e in ensemble.refusals(own, lenient).items()}
            except Structural as error:
                readers = ensemble.parameters.readers
                self._structural |= {
                    n for n in cases.values if set(readers(n)) & set(readers(error.key))
                }
        return ensemble, refused

    def _ensemble(self, values: dict[str, Any], fixed: list[str]) -> Ensemble:
        key = repr([(name, values[name] if name in fixed else None) for name in values])
        if key not in self._ensembles:
            if len(self._ensembles) == _KEPT_ENSEMBLES:
                del self._ensembles[next(iter(self._ensembles))]
            overrides = self.parameters | values
            made = Ensemble(self.diagram, overrides, self.options, self.last_only, self.device)
            if made.settings.last_tick == ENDLESS:
                raise DiagramError("the runs have no end. Give a stop, such as '10 s'", "stop")
            self._ensembles[key] = made
        return self._ensembles[key]


def _check_alike(ensembles: list[Ensemble]) -> None:
    for first, other in itertools.pairwise(ensembles):
        if other.columns.labels != first.columns.labels:
            raise DiagramError(
                "the recorded signals differ between the runs. Name fewer in `record`"
            )
        grids = [
            (e.rows, e.settings.stop, e.settings.time(e.settings.record_every))
            for e in (first, other)
        ]
        if grids[0] != grids[1] and not first.last_only:
            raise DiagramError('the runs differ in their times. Give record_every, or keep="last"')
