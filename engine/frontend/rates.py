"""Which blocks are held, and on which ticks each is due."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from fractions import Fraction
from typing import Any

import networkx as nx

from ..errors import DiagramError
from ..model.block import Block, Trait, field_values, fields_of
from ..model.ports import Input, Output, Recorder
from ..model.timing import EVERY_TICK, Clock, count_steps
from ..tracing.traceable import assemble
from .model import Instance, flows


def sampled(block: Block, wired: Collection[str], timing: Mapping[str, Any]) -> Block:
    """The block with its subsystem's rate, unless it has its own or would flow all the same."""
    if block.sample_time is not None or isinstance(block, Input | Output | Recorder):
        return block
    fields = fields_of(type(block))
    timing = {**timing, "sample_offset": block.sample_offset or timing["sample_offset"]}
    try:
        seconds = {key: fields[key].validate(value) for key, value in timing.items()}
    except ValueError as error:
        raise DiagramError(f"its subsystem's rate: {error}", "sample_time") from None
    twin = assemble(type(block), field_values(block) | seconds).running_type(wired)
    return block if flows(twin) else block.with_parameters(**timing)


def with_rates(
    instances: Mapping[str, Instance], step: Fraction, with_twins: bool, moving: Collection[str]
) -> dict[str, Instance]:
    """The instances with their clocks, own or inherited. `with_twins` lets those flow that can.

    The blocks `moving` have an input that changes between ticks, whatever the wiring suggests.
    """
    rated = {name: _with_own_rate(instance, step) for name, instance in instances.items()}
    if with_twins:
        rated |= _twins(rated, step, moving)
    if any(instance.inherited for instance in rated.values()):
        for name, clock in _inherited_clocks(rated).items():
            if clock != rated[name].clock:
                rated[name] = replace(rated[name], clock=clock)
    return rated


def refuse_tick_counters(instances: Mapping[str, Instance]) -> None:
    """For a diagram with no step: what a block does must not depend on the one that was chosen."""
    timed = {name for name, each in instances.items() if each.held and each.block.sample_time}
    if counters := _without_rate(instances, timed):
        raise instances[counters[0]].error(
            "it inherits no sample time, so it runs on every tick, and the diagram has no step. "
            "Give the block a sample_time, or the diagram a step such as '1 ms'",
            "step",
        )


def _twins(
    instances: Mapping[str, Instance], step: Fraction, moving: Collection[str]
) -> dict[str, Instance]:
    """The blocks that give way to their `adaptive_type`."""
    able = {
        name: instance
        for name, instance in instances.items()
        if _has_twin(instance.kind) and instance.block.sample_time is None
    }
    held = {name for name, instance in instances.items() if instance.held and name not in able}
    is_in_doubt = any(instance.held for instance in able.values())
    unrated = set(_without_rate(instances, held) if is_in_doubt else ())
    twins = {}
    for name, instance in able.items():
        may_be_still = Trait.HISTORY in instance.kind.traits and name not in moving
        if may_be_still and not _is_fed_between_ticks(instances, instance, held):
            continue
        if name in unrated or not instance.held:
            kind = assemble(instance.kind, field_values(instance.block)).adaptive_type()
            twin = replace(instance, kind=kind, held=False, inherited=False, is_twin=True)
            twins[name] = _with_own_rate(twin, step)
    return twins


def _has_twin(kind: type[Block]) -> bool:
    """A subclass that changes a method is no longer what its base's twin stands for."""
    if kind.adaptive_type is Block.adaptive_type:
        return False
    base = next(each for each in kind.__mro__ if "adaptive_type" in vars(each))
    methods = inspect.getmembers(base, inspect.isfunction)
    return all(getattr(kind, name) is method for name, method in methods if name[:2] != "__")


def _is_fed_between_ticks(
    instances: Mapping[str, Instance], block: Instance, held: Set[str]
) -> bool:
    waiting, seen = block.sources_of(block.wires), set(held)
    while waiting:
        if (name := waiting.pop().block) in seen:
            continue
        seen.add(name)
        instance = instances[name]
        sources = instance.sources_of(instance.wires)
        is_still = Trait.CONSTANT in instance.kind.traits or isinstance(instance.block, Input)
        if instance.flows or not (sources or is_still):
            return True
        waiting += sources
    return False


def _without_rate(instances: Mapping[str, Instance], clocked: Set[str]) -> list[str]:
    """The inheriting blocks that something faster than the `clocked` feeds, or only constants."""
    heirs = [name for name, each in instances.items() if each.inherited and name not in clocked]
    if not heirs:
        return []
    graph, unclocked = nx.empty_graph(instances, nx.DiGraph), []
    for name, instance in instances.items():
        if name in clocked:
            continue
        sources = instance.sources_of(instance.wires)
        graph.add_edges_from((port.block, name) for port in sources)
        is_source = not sources and Trait.CONSTANT not in instance.kind.traits
        if is_source or instance.flows or (instance.held and not instance.inherited):
            unclocked.append(name)

    def fed_by(starts: Iterable[str]) -> set[str]:
        return {name for layer in nx.bfs_layers(graph, list(starts)) for name in layer}

    found = fed_by([*unclocked, *set(heirs) - fed_by(clocked)])
    return [name for name in heirs if name in found]


def _with_own_rate(instance: Instance, step: Fraction) -> Instance:
    block, traits = instance.block, instance.kind.traits
    updates = "update" in instance.methods
    if block.sample_time is None:
        if Trait.NEEDS_RATE in traits:
            raise instance.error(f"{type(block).__name__} needs a sample_time, such as '10 ms'")
        if block.sample_offset:
            raise instance.error("a sample_offset needs a sample_time. Add one", "sample_offset")
        is_sampled = updates or Trait.SAMPLED in traits or Trait.ON_TICKS in traits
        if instance.flows or not is_sampled:
            return instance
        return replace(instance, held=True, inherited=Trait.ON_TICKS not in traits)
    if instance.flows and (Trait.FLOWS in traits or not updates):
        raise instance.error(
            f"{type(block).__name__} is continuous, so it takes no sample_time. Remove it, or "
            "put a ZeroOrderHold after the block",
            "sample_time",
        )
    counts = []
    for key in ("sample_time", "sample_offset"):
        try:
            counts.append(count_steps(getattr(block, key), step))
        except ValueError as error:
            raise instance.error(f"{key}: {error}", key) from None
    return replace(instance, clock=Clock(*counts), held=not instance.flows)


def _inherited_clocks(instances: Mapping[str, Instance]) -> dict[str, Clock]:
    """Pass rates downstream through the blocks that have none of their own."""
    passed: dict[str, Clock | None] = {}
    sources: dict[str, list[str]] = {}
    for name, instance in instances.items():
        if instance.flows:
            passed[name] = EVERY_TICK
        elif instance.held and not instance.inherited:
            passed[name] = instance.clock
        elif ports := instance.sources_of(instance.wires):
            sources[name] = [port.block for port in ports]
        else:
            passed[name] = None if Trait.CONSTANT in instance.kind.traits else EVERY_TICK
    feeding = {name: [each for each in own if each in sources] for name, own in sources.items()}
    groups = nx.condensation(nx.from_dict_of_lists(feeding, nx.DiGraph))
    for group in reversed(list(nx.topological_sort(groups))):
        members = groups.nodes[group]["members"]
        clocks = {passed.get(source) for name in members for source in sources[name]}
        known = [clock for clock in clocks if clock]
        fallback = EVERY_TICK if any(instances[name].inherited for name in members) else None
        clock = functools.reduce(Clock.meet, known) if known else fallback
        passed |= dict.fromkeys(members, clock)
    return {name: passed[name] or EVERY_TICK for name in instances if instances[name].inherited}
