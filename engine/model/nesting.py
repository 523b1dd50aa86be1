"""The limits on a diagram's size and depth, checked before anything walks its subsystems."""

from __future__ import annotations

from .diagram import Diagram, Subsystem

MAX_DEPTH = 100
MAX_BLOCKS = 300_000


def count_blocks(diagram: Diagram) -> int:
    """The number of blocks, those in subsystems too. Too many, or too deep, are refused."""
    if (count := _count_blocks(diagram, (), {})) > MAX_BLOCKS:
        raise diagram.origin.error(f"the diagram has over {MAX_BLOCKS:,} blocks. Use vectors")
    return count


def _count_blocks(diagram: Diagram, around: tuple[int, ...], counts: dict[int, int]) -> int:
    if id(diagram) in around or len(around) > MAX_DEPTH:
        raise diagram.origin.error(
            f"a subsystem includes itself, or nests deeper than {MAX_DEPTH}. Remove the inner one"
        )
    if id(diagram) not in counts:
        counts[id(diagram)] = len(diagram.entries) + sum(
            _count_blocks(entry.block.diagram, (*around, id(diagram)), counts)
            for entry in diagram.entries.values()
            if isinstance(entry.block, Subsystem)
        )
    return counts[id(diagram)]
