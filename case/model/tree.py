"""The token tree: flat sequences go in, and whatever they have in common is laid out once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Branch:
    """One whole sequence, from the root of the tree to a leaf."""

    tokens: Tokens
    cue_start: int = 0
    hidden: Sequence[int] = ()  # the mask: positions that no token from `cue_start` on may attend to

    @property
    def unmasked(self) -> Tokens:
        return self.tokens[: self.cue_start] if self.hidden else self.tokens


@dataclass(frozen=True)
class Segment:
    """A run of neighbouring slots. Each attends to the `visible` slots that are not after it."""

    start: int
    stop: int
    visible: np.ndarray  # ascending; ends with the segment's own slots


@dataclass(frozen=True)
class Tree:
    """Slots number the `cached` tokens, whose keys and values exist already, and then the new `tokens`."""

    cached: int
    tokens: list[int]
    positions: list[int]
    segments: list[Segment]
    slots: list[np.ndarray]  # for each branch, the slot of each of its tokens


def shared_length(first: Tokens, second: Tokens) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # comparing slices is far quicker than a loop over tokens
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def grow(branches: Sequence[Branch], cached: Tokens = (), known: Sequence[Tokens] = ()) -> Tree:
    """Merge branches that all begin with `cached`. In sorted order, each shares most with the one before it.

    `known` sequences begin so too, and the rest of each is cached next. A branch runs along one as far as it can,
    short of its own last unmasked token, whose state may be wanted.
    """
    old, paths = len(cached), []
    for sequence in known:
        paths.append(np.r_[: len(cached), old : old + len(sequence) - len(cached)])
        old += len(sequence) - len(cached)
    tokens: list[int] = []
    positions: list[int] = []
    segments: list[Segment] = []
    slots: dict[int, np.ndarray] = {}

    def extend(path: np.ndarray, new: Tokens, hidden: Sequence[int] = ()) -> np.ndarray:
        if not new:
            return path
        start = old + len(tokens)
        tokens.extend(new)
        positions.extend(range(len(path), len(path) + len(new)))
        path = np.concatenate([path, np.arange(start, start + len(new))])
        segments.append(Segment(start, start + len(new), np.delete(path, hidden) if hidden else path))
        return path

    previous, path = cached, np.arange(len(cached))
    for index, branch in sorted(enumerate(branches), key=lambda pair: pair[1].unmasked):
        shared = shared_length(previous, branch.unmasked)
        if shared < len(cached):
            raise ValueError("a branch does not begin with the cached tokens")
        for sequence, its_path in zip(known, paths, strict=True):
            if (length := shared_length(sequence, branch.unmasked[:-1])) > shared:
                shared, path = length, its_path
        previous, path = branch.unmasked, extend(path[:shared], branch.unmasked[shared:])
        slots[index] = extend(path, branch.tokens[len(previous) :], branch.hidden)
    return Tree(old, tokens, positions, segments, [slots[index] for index in range(len(branches))])
