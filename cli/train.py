"""`blockloop train`."""

from __future__ import annotations

import shutil
import time
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from .. import learning
from ..blocks.actor import Policy
from ..diagrams.document import read_typed
from ..engine import RESULT_FILE, FileKind, claim, postponing_ctrl_c, replacing, save_table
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


def _is_checkpoint(path: Path) -> bool:
    """PyTorch writes a zip archive, whose pickle holds each key as text."""
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        return b"\x04\0\0\0ddpg" in archive.read(name)


_ACTOR = FileKind("trained actor", (".npz",), lambda path: Policy.load(path) is not None)
_CHECKPOINT = FileKind("checkpoint", (".ckpt",), _is_checkpoint)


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
    diagram, parameters = options.open_diagram(source, plugins), options.overrides(sets)
    texts = options.assignments(given, "--setting")
    settings: dict[str, Any] = {name: read_typed(text) for name, text in texts.items()}
    settings |= {k: v for k, v in {"seed": seed, "updates": updates}.items() if v is not None}
    actor, block = find_actor(diagram, actor)
    own_models = [block.model, parameters.get(f"{actor}.model")]
    out = claim(out, _ACTOR, even_if_read=_is_among(out, own_models))
    curve = claim(out.with_suffix(".curve.csv"), RESULT_FILE)
    checkpoint = claim(out.with_suffix(".ckpt"), _CHECKPOINT)
    options.check_outputs(None, plot)
    # Before torch is imported, which takes seconds.
    read_settings(block.training | settings)
    run, started = learning.train, time.monotonic()
    validated: DDPG | None = None

    def show(agent: DDPG) -> None:
        nonlocal validated
        validated = agent
        row, total = agent.progress.curve[-1], agent.settings.updates
        figures = [f"{row[key]:{_WIDTH}.5g}" for key in _COLUMNS]
        line = f"{row['updates']:>9,} of {total:<9,}{time.monotonic() - started:7.1f}"
        # The first save imports Arrow, which an interruption would leave unfit for the last.
        with postponing_ctrl_c():
            print(line + "".join(figures).replace("nan", "  -"), flush=True)
            _save_curve(agent, curve)

    if checkpoint.exists() and not resume:
        _keep_previous({out: _ACTOR, checkpoint: _CHECKPOINT})
    print(f"{'Updates':>9}{'Seconds':>20}" + "".join(t.rjust(_WIDTH) for t in _COLUMNS.values()))
    files: dict[str, Any] = {"out": out, "checkpoint": checkpoint, "resume": resume}
    try:
        agent = run(diagram, parameters, actor=actor, progress=show, **files, **settings)
    except (KeyboardInterrupt, SystemExit):
        if validated is not None:
            _report(validated, actor, out, curve, plot)
            print("To go on, repeat the command with --resume")
        raise
    _report(agent, actor, out, curve, plot)


def _is_among(path: Path, others: list[Any]) -> bool:
    named = (Path(other) for other in others if isinstance(other, Path | str))
    return any(other.expanduser().resolve() == path.expanduser().resolve() for other in named)


def _save_curve(agent: DDPG, path: Path) -> None:
    rows = agent.progress.curve
    save_table(path, dict, lambda: {key: np.array([row[key] for row in rows]) for key in rows[0]})


def _keep_previous(files: dict[Path, FileKind]) -> None:
    """Hours of training must outlive a forgotten --resume."""
    copies = {
        file: claim(file.with_suffix(f".previous{file.suffix}"), kind)
        for file, kind in files.items()
        if file.exists()
    }
    for file, kept in copies.items():
        with replacing(kept) as draft:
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
