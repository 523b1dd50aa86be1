"""Fits a Koopman model to episodes of states and inputs."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...blocks.koopman import MAX_PAST, KoopmanModel, Past
from ...blocks.koopman_frame import YAW, Frame
from ...engine import DiagramError, read_seconds, shown, whole_number
from .data import make_continuous, read_episodes
from .excitation import LITTLE_EXCITATION, excitation, require_excitation
from .lifting import checked_observables, mixing_of, shape_of
from .multi_step import refine
from .regression import MAX_REGRESSORS, Regression
from .report import MAX_HORIZON, held_out_report, score_koopman
from .selection import Form, Validation, choose, shrink_inputs
from .windows import Record, folds

_QUICK_TO_SOLVE = 1500
"""Regressors. Each fold solves for them once with each ridge."""


def fit_koopman(
    states: Any,
    inputs: Any = None,
    *,
    sample_time: Any = None,
    observables: Any = "polynomial",
    degree: int = 2,
    count: int = 100,
    bilinear: bool | None = None,
    relift: bool | None = None,
    past_inputs: int = 0,
    past_states: int = 0,
    multi_step: bool | None = None,
    integrators: Sequence[int] | None = None,
    angles: Sequence[int] | None = None,
    quaternion: Sequence[int] | None = None,
    heading_frame: bool = False,
    standardise: bool = True,
    ridge: float | None = None,
    whiten: bool = False,
    reduce: str | None = None,
    reduced_size: int = 10,
    held_out: float = 0.2,
    horizon: int = 20,
    test: tuple[Any, Any] | None = None,
    seed: int = 0,
) -> KoopmanModel:
    """`states` and `inputs` are one episode with a sample on each row, or a list of episodes.

    Unless they are given, `bilinear`, `relift` and `ridge` are chosen by the error over `horizon`
    steps on data held out in turn. The model itself is fitted to all. `model.report` gives that
    error, or the one on `test`, a pair of states and inputs that has no part in the fit. The
    manual's page on Koopman models describes the options.
    """
    degree = whole_number("degree", degree, 2, 10)
    whole_number("count", count, 1, MAX_REGRESSORS)
    past_inputs = whole_number("past_inputs", past_inputs, 0, MAX_PAST)
    past_states = whole_number("past_states", past_states, 0, MAX_PAST)
    whole_number("horizon", horizon, 1, MAX_HORIZON)
    for name, value, most in (("ridge", ridge or 0, 1e9), ("held_out", held_out, 0.9)):
        if not isinstance(value, numbers.Real) or not 0 <= value <= most:
            raise DiagramError(f"{name} = {shown(value)}: it should be from 0 to {most:g}", name)
    for name, flag in (("bilinear", bilinear), ("relift", relift), ("multi_step", multi_step)):
        if flag not in (True, False, None):
            raise DiagramError(
                f"{name} = {shown(flag)}: it should be True, False, or None to let the fit choose",
                name,
            )
    if test is not None and (not isinstance(test, tuple | list) or len(test) != 2):
        raise DiagramError("test should be a pair: (states, inputs)", "test")

    episodes = read_episodes(states, inputs)
    size = episodes[0].states.shape[1]
    is_rigid = heading_frame or (isinstance(observables, str) and observables == "rigid_body")
    integrators, frame = _layout(size, is_rigid, integrators, angles, quaternion, heading_frame)
    require_excitation(episodes)
    make_continuous(episodes, frame)
    local = frame.local(np.concatenate([x for x, _ in episodes]))
    # A quaternion's 4 columns enter as the 9 of its rotation matrix.
    moving = size - len(integrators) + (9 - 4 if frame.quaternion else 0)
    model = KoopmanModel(
        observables=checked_observables(observables, size, moving, degree),
        degree=degree,
        bilinear=False,
        past_inputs=past_inputs,
        past_states=past_states,
        integrators=integrators,
        angles=list(frame.angles),
        quaternion=list(frame.quaternion),
        heading_frame=bool(heading_frame),
        sample_time=read_seconds("sample_time", sample_time),
        state_mean=_upright(local.mean(axis=0) if standardise else np.zeros(size), frame),
        state_scale=np.where(spread := local.std(axis=0), spread, 1.0)
        if standardise
        else np.ones(size),
        input_mean=np.concatenate([u for _, u in episodes]).mean(axis=0),
        shape=np.zeros((0, 0)),
    )
    model = dataclasses.replace(model, shape=shape_of(model, local, count, seed))
    if whiten or reduce:
        model = dataclasses.replace(
            model, mixing=mixing_of(model, local, reduce, reduced_size, seed)
        )

    # Shuffled, so that a fold is no run of similar episodes.
    order = np.random.default_rng(seed).permutation(len(episodes))
    record = Record([episodes[i] for i in order], model)
    with np.errstate(all="ignore"):
        regressions = _regressions(model, record, len(model.lift(episodes[0].states[0])), bilinear)
    can_hold_out = (1 - held_out) * len(record.samples) >= regressions[0].size
    most_folds = 5 if regressions[-1].size <= _QUICK_TO_SOLVE else 1
    held = folds(record.samples, held_out * can_hold_out, most_folds)
    validation = Validation(record, held, horizon)
    forms = [Form(regression, validation) for regression in regressions]
    least = (1e-6 if is_rigid else 1e-10) if ridge is None else ridge
    choice = choose(forms, _relifts(bilinear, relift), least, adds_ridge=ridge is None)
    is_free = all(option is None for option in (bilinear, relift, ridge, multi_step))
    shares = excitation(episodes)
    if multi_step:
        choice = refine(choice, validation, with_inputs=True)
    elif is_free and choice.is_weak and validation.folds:
        # Inputs that move freely show their true effect, which only a useless model gives up.
        if (shares < LITTLE_EXCITATION).any() or choice.trial.errors.max() > 1:
            choice = shrink_inputs(choice, validation)
        choice = refine(choice, validation, with_inputs=False)

    rest = _upright(np.zeros(size) if is_rigid else local.mean(axis=0), frame)
    model = dataclasses.replace(
        choice.model,
        trim=_trim(choice.model.for_control, rest),
        backcast=_backcast(model, record) if past_states else None,
        report=held_out_report(choice, validation, shares),
    )
    if test is None:
        return model
    return dataclasses.replace(model, report=score_koopman(model, *test, horizon=horizon))


def _layout(
    size: int,
    is_rigid: bool,
    integrators: Sequence[int] | None,
    angles: Sequence[int] | None,
    quaternion: Sequence[int] | None,
    heading_frame: bool,
) -> tuple[list[int], Frame]:
    """The integrators and the frame, checked, and with the defaults of a rigid body."""
    parts = [] if quaternion is None else np.ravel(quaternion).tolist()
    if quaternion is not None and (len(parts) != 4 or len(set(parts) & set(range(size))) != 4):
        raise DiagramError(
            f"quaternion should number the columns of w, x, y and z, from 0 to {size - 1}",
            "quaternion",
        )
    if is_rigid and (size, sorted(parts)) not in ((12, []), (13, [6, 7, 8, 9])):
        raise DiagramError(
            f"{'heading_frame' if heading_frame else 'rigid_body'} needs position, velocity, "
            "attitude and rates, in that order: 12 states, or 13 with `quaternion` naming the "
            f"columns 6 to 9. There are {size}"
        )
    parts = [int(i) for i in parts]
    yaw = [YAW] if is_rigid and not parts else []
    if integrators is None:
        integrators = [0, 1, 2, *yaw] if is_rigid else []
    angles = yaw if angles is None else angles
    marked = {*integrators, *angles}
    if not marked <= set(range(size)) or len(set(integrators)) == size:
        raise DiagramError(f"integrators and angles should be some of the states 0 to {size - 1}")
    if marked & set(parts):
        raise DiagramError("the quaternion's columns are no integrators or angles. Leave them out")
    return [int(i) for i in integrators], Frame([int(i) for i in angles], parts, heading_frame)


def _upright(state: np.ndarray, frame: Frame) -> np.ndarray:
    """With a quaternion that turns nothing, because the mean of several is no rotation."""
    if frame.quaternion:
        state[list(frame.quaternion)] = 1, 0, 0, 0
    return state


def _regressions(
    model: KoopmanModel, record: Record, lifted: int, bilinear: bool | None
) -> list[Regression]:
    """The forms that may be chosen and that the data can carry, smallest first."""
    if bilinear is None:
        forms = [False, True] if len(model.input_mean) else [False]
    else:
        forms = [bool(bilinear)]
    found = [Regression(dataclasses.replace(model, bilinear=f), record, lifted) for f in forms]
    if found[0].size > MAX_REGRESSORS:
        raise DiagramError(
            f"the model has over {MAX_REGRESSORS:,} regressors. Use fewer observables"
        )
    if found[0].size > len(record.samples):
        raise DiagramError(
            f"{len(record.samples)} samples are too few for {found[0].size} regressors. "
            "Record more, or use fewer observables"
        )
    return [each for each in found if each.size <= min(MAX_REGRESSORS, len(record.samples))]


def _relifts(bilinear: bool | None, relift: bool | None) -> list[bool]:
    """The ways of lifting that may be chosen. One who asks for a linear model gets one."""
    if relift is not None:
        return [bool(relift)]
    is_linear = bilinear is not None and not bilinear
    return [False] if is_linear else [False, True]


def _backcast(model: KoopmanModel, record: Record) -> np.ndarray:
    steps = record.windows_within(record.samples, 1, 20_000)
    z = model.lift(steps.start)
    # The cut-off keeps observables that hardly move in the data from gaining large weights.
    scale = np.maximum(np.linalg.norm(z, axis=0), 1e-300)
    return np.asarray(np.linalg.lstsq(z / scale, steps.past(model).changes, 1e-4)[0].T / scale)


def _trim(model: KoopmanModel, state: np.ndarray) -> np.ndarray:
    """The change is affine in the input, so one least-squares step finds where it is least."""
    points = model.input_mean + np.eye(len(model.input_mean) + 1, len(model.input_mean), -1)
    z = np.tile(model.lift(state), (len(points), 1))
    still = np.zeros((len(points), model.past_states * len(state)))
    past = Past(np.tile(points, model.past_inputs), still)
    changes = model.change(z, points, past, slice(len(state))) / model.state_scale
    return np.asarray(
        model.input_mean - np.linalg.lstsq((changes[1:] - changes[0]).T, changes[0])[0]
    )


load_koopman = KoopmanModel.load
