"""What happens at an event: sides switch, states jump, and contacts begin and end.

Sliding is Filippov's (Differential Equations with Discontinuous Righthand Sides, 1988). It is found
by trying: a surface slides if it is crossed back the moment after it was crossed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .accuracy import Accuracy, larger, smaller
from .control_flow import ControlFlow
from .hybrid import FREE, RESTING, SLIDING, STUCK, Guards, HybridSystem, Modes, Settled, Surfaces
from .progress import ENDLESS_JUMP, Progress
from .records import repeat, when

MOST_JUMPS = 100
_TINY_EVENTS = 32
"""After so many in a row, and a few for each surface that may slide, a tick stops locating them."""
_LEAST_CHATTER_STEPS, _MOST_CHATTER_STEPS = 14, 1000
_MOST_RETRIES, _RETRY_SIZE = 4, 2.0**-17


class _Jumps(NamedTuple):
    x: Any
    settled: Settled
    changed: Any = 1.0
    """The number, from 1, of a state that the last pass changed; those that flow come first."""
    passes: Any = 0.0
    fault: Any = 0.0


class Events:
    def __init__(self, flow: ControlFlow, system: HybridSystem, accuracy: Accuracy) -> None:
        self.flow, self.system, self.accuracy = flow, system, accuracy
        self.surfaces = system.surfaces

    def switch(self, p: Progress, past: Guards, fired: Any, size: Any) -> Progress:
        """`p` is at the event, and `past` are the guards just after it. `size` is the step's."""
        surfaces, stage = self.surfaces, p.tick.stage
        sides, contacts = p.modes.sides, p.modes.contacts
        # Switching several at once can cycle, if they act on each other.
        # A jump must see all the sides that have changed, though.
        waits = surfaces.may_slide | (contacts != FREE)
        chosen = np.where(waits, _first(fired & waits), fired)
        crosses = chosen & (contacts == FREE)
        is_back = stage - p.tick.fired_at <= 10 * self.accuracy.instant * size
        contact = np.where(surfaces.may_slide & is_back & (sides != 0), SLIDING, FREE)
        contact = np.where(surfaces.may_stick & ~is_back, STUCK, contact)
        side = np.where(crosses, np.where(past.values > 0, 1.0, -1.0), past.exits)
        p = p.with_modes(
            sides=np.where(chosen, side, sides),
            contacts=np.where(crosses, contact, np.where(chosen, FREE, contacts)),
        )
        p = p.counting(events=chosen & (sides != 0))
        p = p.with_tick(
            fired_at=np.where(chosen, stage, p.tick.fired_at), needs_restart=1.0, best_size=0.0
        )
        return self._noting_chatter(p, chosen & ~surfaces.is_timed)

    def _noting_chatter(self, p: Progress, fired: Any) -> Progress:
        """The last resort, for switching that neither ends nor slides."""
        tick, slight, has_fired = p.tick, self.accuracy.slight, np.any(fired)
        gap = tick.stage - tick.event_at
        # What is stuck travels nowhere, but its contacts can change as their loads do.
        has_moved = tick.travel > 1e-3 * self.accuracy.tolerance
        is_slight = has_moved & (tick.travel < slight) & (gap < 1 / _LEAST_CHATTER_STEPS)
        tiny = np.where((gap <= 10 * self.accuracy.instant) | is_slight, tick.tiny_events + 1, 0.0)
        tiny = np.where(has_fired, tiny, tick.tiny_events)
        gives_up = tiny > _TINY_EVENTS + 4 * np.sum(~self.surfaces.is_timed)
        size = slight / 4 / (self.accuracy.tick * np.max(abs(tick.slope) / p.scale))
        size = larger(smaller(size, 1 / _LEAST_CHATTER_STEPS), 1 / _MOST_CHATTER_STEPS)
        # One very short step with no events often breaks a cycle of redundant contacts.
        is_cycle = (tick.stage - tick.tiny_since <= 1e-4) & np.any(fired & self.surfaces.may_slide)
        retries = gives_up & is_cycle & (tick.retries < _MOST_RETRIES) & (tick.chatter_size == 0)
        size = np.where(retries, _RETRY_SIZE, size)
        return p.counting(chatter_ticks=fired & gives_up & ~retries).with_tick(
            tiny_events=tiny,
            tiny_since=np.where(tick.tiny_events == 0, tick.stage, tick.tiny_since),
            event_at=np.where(has_fired, tick.stage, tick.event_at),
            travel=np.where(has_fired, 0.0, tick.travel),
            chatter_size=np.where(gives_up, size, 0.0),
            retries=tick.retries + retries,
        )

    def after_unlocated(self, p: Progress) -> Progress:
        """After a step that may have passed surfaces without locating them."""
        is_retried = p.tick.chatter_size == _RETRY_SIZE
        return unsettled(p).with_tick(
            chatter_size=np.where(is_retried, 0.0, p.tick.chatter_size),
            tiny_events=np.where(is_retried, 0.0, p.tick.tiny_events),
        )

    def restart(self, p: Progress) -> Progress:
        """Bring all else up to date with the state and the sides. If a contact ends, ask again."""
        system, stage = self.system, p.tick.stage
        if self.surfaces.size:
            p = _with_settled(p, system.settle(p.x, stage, p.modes, p.guards.values))
        if system.has_jumps:
            p = self._jump(p)
        fault = np.where(p.tick.fault != 0, p.tick.fault, system.fault(p.x, stage, p.modes))
        p = p.with_tick(slope=system.slope(p.x, stage, p.modes), fault=fault, needs_restart=0.0)
        if not p.guards.is_empty:
            p = p.with_guards(system.guards(p.x, stage, p.modes))
        return self._release(p) if system.has_sliding_part else p

    def _release(self, p: Progress) -> Progress:
        """End the contact that is furthest from holding. That may restore the others."""
        grips = np.where(p.modes.contacts == FREE, 0.0, p.guards.grips)
        grips = np.where(np.isnan(grips), -1.0, grips)
        ends = _first((grips < 0) & (grips == np.min(grips)))
        p = p.with_modes(
            sides=np.where(ends, p.guards.exits, p.modes.sides),
            contacts=np.where(ends, FREE, p.modes.contacts),
        )
        return p.with_tick(needs_restart=np.any(ends) * 1.0)

    def _jump(self, p: Progress) -> Progress:
        system, stage = self.system, p.tick.stage

        def once(jumps: _Jumps) -> _Jumps:
            modes, guards = jumps.settled
            x, memory, fault = system.jump(jumps.x, stage, self._for_jump(jumps, stage))
            change = np.concatenate([x - jumps.x, memory - modes.memory])
            changed = np.max(np.where(abs(change) > 0, np.arange(1.0, len(change) + 1), 0.0))
            settled = Settled(modes._replace(memory=memory), guards)
            if self.surfaces.size:
                settled = system.settle(x, stage, *settled)
            return _Jumps(x, settled, changed, jumps.passes + 1, fault)

        def goes_on(jumps: _Jumps) -> Any:
            return (jumps.changed > 0) & (jumps.passes < MOST_JUMPS) & (jumps.fault == 0)

        first = _Jumps(p.x, Settled(p.modes, p.guards.values))
        last = repeat(self.flow, goes_on, once, first, MOST_JUMPS)
        after = _with_settled(p, last.settled).with_tick(
            fault=np.where((last.fault == 0) & (last.changed > 0), ENDLESS_JUMP, last.fault),
            culprit=last.changed - 1,
            # A switch with a memory, such as a relay's, may be quick and yet not chatter.
            travel=np.where(
                np.any(last.settled.modes.memory != p.modes.memory), 1.0, p.tick.travel
            ),
        )
        after = after._replace(x=last.x, scale=self.accuracy.scale(p.scale, last.x))
        return self._bounce(p, after) if self.surfaces.may_rest.any() else after

    def _for_jump(self, jumps: _Jumps, stage: Any) -> Modes:
        """A surface rests on the side that causes its jump, which has been made already.

        That jump is due again only if it takes a free surface to its other side.
        """
        modes, guards = jumps.settled
        rests = modes.contacts == RESTING
        if not self.system.has_sliding_part or not self.surfaces.may_rest.any():
            return modes
        x = self.system.jump(jumps.x, stage, modes).x
        sides = self.system.settle(x, stage, modes, guards).modes.sides
        is_due = np.any((modes.contacts == FREE) & (sides * modes.sides < 0))
        return modes._replace(sides=np.where(rests & ~is_due, -modes.sides, modes.sides))

    def _bounce(self, before: Progress, after: Progress) -> Progress:
        """Jumps that keep taking the system back across a surface, ever less far, come to rest."""
        accuracy, stage = self.accuracy, after.tick.stage
        old, new = before.guards.values, after.guards.values
        is_past = self.surfaces.may_rest & (old * before.modes.sides > 0)
        bounces = is_past & (after.modes.sides != before.modes.sides)
        interval = stage - after.tick.bounced_at
        after = after.with_tick(bounced_at=np.where(bounces, stage, after.tick.bounced_at))
        move = np.max(abs(after.x - before.x) / after.scale)
        # Once the tick stops locating events, no bounce is seen any more.
        # A first bounce is no sign of that: many like states may reach their limits together.
        is_late = (after.tick.tiny_events > _TINY_EVENTS / 2) & (interval <= 1)
        is_quick = (interval <= accuracy.slight) | is_late
        is_over = (
            (interval <= 4 * accuracy.instant)
            | (is_quick & (move <= 4 * accuracy.slight))
            | ((interval <= 1) & (move <= accuracy.tolerance))
        )
        # The share of the jump that brings each guard to 0.
        shares = np.where(bounces & is_over, old / (old - new), np.inf)
        share = np.min(shares)
        chosen = bounces & is_over & (shares <= share * (1 + accuracy.slight))
        # A ball's height rests with its speed, or else a test such as `height < 0` would fail.
        chosen = chosen | (is_past & (abs(new) <= 0.1 * abs(old)) & np.any(chosen))
        resting = after.with_modes(
            sides=np.where(chosen, before.modes.sides, after.modes.sides),
            contacts=np.where(chosen, RESTING, after.modes.contacts),
        )
        if not self.system.has_sliding_part:
            return resting

        def rest() -> Progress:
            # This rules out a jump of a fixed size, and one that moves further states.
            linear = self.system.push_back(before.x, stage, before.modes, chosen * 1.0)
            is_linear = np.max(abs(after.x - before.x - linear) / after.scale) <= 0.01 * move
            on_surface = before.x + share * (after.x - before.x)
            is_noise = abs(on_surface) <= accuracy.rounding * abs(before.x)
            x = self.system.jump(np.where(is_noise, 0.0, on_surface), stage, before.modes).x
            guards = self.system.guards(x, stage, resting.modes).values
            settled = self.system.settle(x, stage, resting.modes, np.where(chosen, guards, new))
            at_rest = _with_settled(resting._replace(x=x), settled)
            return when(self.flow, is_linear, lambda: at_rest, after)

        return when(self.flow, np.any(chosen), rest, after)


def chatters(p: Progress, surfaces: Surfaces) -> Any:
    """The surfaces that switch only between steps. All others are still located."""
    has_fired = p.tick.fired_at >= p.tick.tiny_since
    return (p.tick.chatter_size > 0) & has_fired & ~surfaces.is_timed


def unsettled(p: Progress) -> Progress:
    """Have the next restart take each side anew, but for those of the contacts."""
    values = np.where(p.modes.contacts == FREE, np.nan, p.guards.values)
    return p._replace(guards=p.guards._replace(values=values)).with_tick(needs_restart=1.0)


def _with_settled(p: Progress, settled: Settled) -> Progress:
    return p._replace(modes=settled.modes, guards=p.guards._replace(values=settled.guards))


def _first(mask: Any) -> Any:
    """The mask with only its first element that holds."""
    positions = np.arange(len(mask), dtype=float)
    return positions == np.min(np.where(mask, positions, np.inf))
