"""Which blocks are held, and on which ticks each is due."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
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


def with_rates(instances: Mapping[str, Instance], step: Fraction) -> dict[str, Instance]:
    """The instances with their clocks, own or inherited."""
    rated = {name: _with_own_rate(instance, step) for name, instance in instances.items()}
    if any(instance.inherited for instance in rated.values()):
        for name, clock in _inherited_clocks(rated).items():
            if clock != rated[name].clock:
                rated[name] = replace(rated[name], clock=clock)
    return rated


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
