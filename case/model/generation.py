"""Greedy generation: which prompt has which row, and when. A finished row's place goes to a waiting prompt."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import torch
from tqdm import tqdm

from case.model.decoding import Rows, row_bytes
from case.model.device import free_memory
from case.model.engine import Engine, Prefix, Written
from case.model.passes import OUT_OF_MEMORY
from case.model.tree import Tokens, shared_length
from case.records import CaseError

ROUND = 16  # the most tokens that a row gains between two calls of `finished`

Finished = Callable[[int, list[int]], bool]
Keep = Callable[[int, Written], object]


@torch.no_grad()
def generate(
    engine: Engine,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    finished: Finished,
    most_rows: int | None = None,
    prefix: Prefix | None = None,
    keep: Keep | None = None,
) -> Iterator[tuple[int, list[int]]]:
    """Yield (index, new tokens) as each prompt reaches the limit, or as `finished(index, new tokens)` says so.

    The tokens may run up to a round past the point where `finished` would first have said so. `keep` gets each
    row's keys and values first.
    """
    if not prompts:
        return
    if prefix is None:
        shared = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        prefix = engine.remember(prompts[0][:shared])
    span = max(map(len, prompts)) - len(prefix.tokens) + max_new_tokens + ROUND
    fitting = max(1, free_memory(engine.device) // 2 // row_bytes(engine, span))
    capacity = min(len(prompts), most_rows or (256 if engine.device.type == "cuda" else 128), fitting)
    unfinished = dict(enumerate(prompts))
    while unfinished:
        try:
            for index, tokens in _decode(
                Rows(engine, prefix, capacity, span), dict(unfinished), max_new_tokens, finished, keep
            ):
                del unfinished[index]
                yield index, tokens
        except torch.OutOfMemoryError:
            if capacity == 1:
                raise CaseError(OUT_OF_MEMORY) from None
            capacity //= 2
            tqdm.write(f"Out of memory: going on with {capacity} rows at a time.")


def _decode(
    table: Rows, prompts: dict[int, Tokens], max_new_tokens: int, finished: Finished, keep: Keep | None
) -> Iterator[tuple[int, list[int]]]:
    engine, prefix, capacity = table.engine, table.prefix, table.capacity
    own = {index: len(prompt) - len(prefix.tokens) for index, prompt in prompts.items()}
    waiting = deque(sorted(prompts, key=own.__getitem__, reverse=True))
    active: list[tuple[int, list[int]]] = []

    def cached(row: int) -> int:
        index, tokens = active[row]
        return own[index] + len(tokens) - 1

    while waiting or active:
        if len(active) <= capacity * 3 // 4:  # a pass for every single prompt would be wasteful
            while waiting and len(active) < capacity:
                count = min(len(waiting), capacity - len(active), max(1, engine.budget // own[waiting[0]]))
                entering = [waiting.popleft() for _ in range(count)]
                table.load(len(active), [prompts[index] for index in entering])
                active += [(index, []) for index in entering]
        needed = max_new_tokens - min(len(tokens) for _, tokens in active)
        steps = min(ROUND if engine.device.type == "cuda" else 2, needed)  # a CPU has no wait to save
        written = table.advance(len(active), steps, max(map(cached, range(len(active)))))
        for row in reversed(range(len(active))):
            index, tokens = active[row]
            tokens += written[row][: max_new_tokens - len(tokens)]
            if len(tokens) == max_new_tokens or finished(index, tokens):
                if keep:
                    keep(index, Written((*prompts[index], *tokens[:-1]), table.copy(row, cached(row))))
                last = len(active) - 1
                if row != last:
                    table.move(last, row, cached(last))
                active[row] = active[last]
                active.pop()
                yield index, tokens
