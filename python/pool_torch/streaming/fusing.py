"""The weights that transformers makes by laying a checkpoint's tensors end to end."""

from collections.abc import Mapping
from typing import Any

from libpool import TensorInfo
from pool_torch.streaming.source import Source

_STACK = ("MergeModulelist", 0)


def fuse(name: str, converter: Any, found: Mapping[str, list[TensorInfo]]) -> Source | None:
    """`found` has the tensors for each of the converter's patterns. None for any other conversion."""
    steps = [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations]
    lists = [found.get(pattern, []) for pattern in converter.source_patterns]
    if steps == [("Concatenate", 0)]:
        # As in transformers, a pattern may have no tensor. The shape tells whether that matters.
        members = [member for each in lists for member in each]
        return Source(name, _end_to_end(name, members), members)
    if steps == [_STACK, ("Concatenate", 1)] or (steps == [_STACK] and len(lists) == 1):
        if len({len(each) for each in lists}) > 1:
            raise ValueError(f"the checkpoint lacks some of the tensors that make {name}")
        experts = list(zip(*lists))
        members = [member for expert in experts for member in expert]
        if len({tuple(it.shape for it in expert) for expert in experts}) > 1:
            raise ValueError(f"the experts that make {name} have different shapes")
        _end_to_end(name, members)
        return Source(name, (len(experts), *_end_to_end(name, list(experts[0]))), members)
    return None


def _end_to_end(name: str, members: list[TensorInfo]) -> tuple[int, ...]:
    """The shape that they have together."""
    first = members[0]
    for it in members:
        if not it.shape or (it.dtype, it.shape[1:]) != (first.dtype, first.shape[1:]):
            raise ValueError(
                f"{name} cannot be made of {first.name}, which is {first.dtype} {first.shape}, "
                f"and {it.name}, which is {it.dtype} {it.shape}"
            )
    return (sum(it.shape[0] for it in members), *first.shape[1:])
