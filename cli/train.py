"""`blockloop train`."""

from __future__ import annotations

import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from .. import learning
from ..diagrams.document import read_typed
from ..engine.errors import Interrupted
from ..engine.files import check_writable, replacing
from ..engine.tables import save_table
from ..learning.rl.episodes import find_actor
from ..learning.rl.settings import DDPGSettings, read_settings
from . import options
from .options import option

if TYPE_CHECKING:
    from ..learning.rl.ddpg import DDPG

_COLUMNS = {
    "training_return": "Training return",
    "validation_return": "Validation",
    "best_return": "Best",
    "diverged": "Diverged",
}
_WIDTH = 17


def train(
    source: options.Source,
    out: Annotated[Path, option("Save the best actor here.", "MODEL.npz")],
    seed: options.Seed = None,
    updates: Annotated[int | None, option("How many updates to make in all.", "N")] = None,
    given: Annotated[
        list[str] | None,
        option(f"Any of: {', '.join(DDPGSettings.model_fields)}.", "NAME=VALUE", "--setting"),
    ] = None,
    resume: Annotated[bool, option("Go on from MODEL.ckpt.", None, "--resume")] = False,
    actor: Annotated[str | None, option("The Actor to train, of several.", "NAME")] = None,
    sets: options.Sets = None,
    plot: options.Plot = None,
    plugins: options.Plugins = None,
) -> None:
    """Train an Actor block with DDPG. Also writes MODEL.curve.csv and MODEL.ckpt."""
    out = check_writable(out, (".npz",))
    curve = check_writable(out.with_suffix(".curve.csv"), (".csv",))
    options.check_outputs(None, plot)
    diagram = options.open_diagram(source, plugins)
    texts = options.assignments(given, "--setting")
    settings: dict[str, Any] = {name: read_typed(text) for name, text in texts.items()}
    settings |= {k: v for k, v in {"seed": seed, "updates": updates}.items() if v is not None}
    actor, block = find_actor(diagram, actor)
    # Before torch is imported, which takes seconds.
    read_settings(block.training | settings)
    run, started = learning.train, time.monotonic()

    def show(agent: DDPG) -> None:
        row, total = agent.progress.curve[-1], agent.settings.updates
        figures = [f"{row[key]:{_WIDTH}.5g}" for key in _COLUMNS]
        line = f"{row['updates']:>9,} of {total:<9,}{time.monotonic() - started:7.1f}"
        print(line + "".join(figures).replace("nan", "  -"), flush=True)
        _save_curve(agent, curve)

    checkpoint = out.with_suffix(".ckpt")
    if checkpoint.exists() and not resume:
        _keep_previous(out, checkpoint)
    print(f"{'Updates':>9}{'Seconds':>20}" + "".join(t.rjust(_WIDTH) for t in _COLUMNS.values()))
    files: dict[str, Any] = {"out": out, "checkpoint": checkpoint, "resume": resume}
    try:
        agent = run(
            diagram, options.overrides(sets), actor=actor, progress=show, **files, **settings
        )
    except Interrupted as interrupted:
        if interrupted.result.progress.curve:
            _report(interrupted.result, actor, out, curve, plot)
            print("To go on, repeat the command with --resume")
        raise
    _report(agent, actor, out, curve, plot)


def _save_curve(agent: DDPG, path: Path) -> None:
    rows = agent.progress.curve
    save_table(path, dict, lambda: {key: np.array([row[key] for row in rows]) for key in rows[0]})


def _keep_previous(*files: Path) -> None:
    """Hours of training must outlive a forgotten --resume."""
    for file in filter(Path.exists, files):
        with replacing(kept := file.with_suffix(f".previous{file.suffix}")) as draft:
            shutil.copyfile(file, draft)
        print(f"Starting anew, since there is no --resume. The earlier {file} is kept as {kept}")


def _report(agent: DDPG, actor: str, out: Path, curve: Path, plot: Path | None) -> None:
    _save_curve(agent, curve)
    print(f"\nSaved the best actor to {out}, and the learning curve to {curve}")
    print(f"Run it with --set {actor}.model={out}")
    if plot:
        from ..scope.plots import new_figure

        rows, figure = agent.progress.curve, new_figure(6.4, 4.8, managed=False)
        axes = figure.add_subplot(xlabel="updates", ylabel="return of an episode")
        for key in ("training_return", "validation_return", "best_return"):
            axes.plot([r["updates"] for r in rows], [r[key] for r in rows], label=_COLUMNS[key])
        axes.legend()
        options.save_plot(figure, plot)
