"""A transformers model that reads token trees."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from case.engines.contract import Engine, Finished
from case.engines.flat import FlatEngine
from case.engines.reach import FULL, SLIDING, layer_kinds, rope_follows_length
from case.engines.tree.attention import HOOK, Attend, Cached, KeysValues, Scoring, TreeAttention
from case.engines.tree.generation import generate
from case.engines.tree.layers import quick_forwards, thread_safe
from case.engines.tree.layout import Tree, grow, sprout
from case.engines.tree.logits import logits_of
from case.model.device import free_memory
from case.model.loading import recompute_activations
from case.records import Branch, CaseError, Prompt, Tokens

_RECENT_TOKENS = 12288  # of the newest chains and their questions, whose keys and values are kept for reading

type Keep = Callable[[int, Tensor, Tensor], object]


class TreeEngine(Engine):
    name = "tree"

    def __init__(self, net: Any) -> None:
        super().__init__(net)
        if others := set(kinds := layer_kinds(self.config)) - {FULL, SLIDING}:
            raise CaseError(f"it has {min(others)} layers.")
        if rope_follows_length(self.config):
            raise CaseError("its RoPE changes with the length of the input.")
        self._windows = [self.config.sliding_window if kind == SLIDING else None for kind in kinds]
        self.scorings: dict[int, Scoring] = {}  # these three are seen in the first pass
        self.key_shape, self.group = (0, 0), 1
        self.decoder, self._attention, self._logits = (
            net.get_decoder(),
            self.config._attn_implementation,
            logits_of(net),
        )
        self.side_by_side = thread_safe(net)
        self._heads: dict[Tokens, Cached] = {}
        self._recent: deque[Cached] = deque()  # each with the keys and values of what follows its head
        self._forwards = quick_forwards(net)
        self._set_budget()
        self.hook(True)

    def _set_budget(self) -> None:
        config, width, layers = self.config, self.config.hidden_size, len(self._windows)
        inner = getattr(config, "moe_intermediate_size", None) or getattr(config, "intermediate_size", 4 * width)
        layer = 12 * width + 4 * int(np.max(inner)) * (getattr(config, "num_experts_per_tok", None) or 1)
        heads = getattr(config, "num_attention_heads", 1)
        keys_and_values = 2 * width * (getattr(config, "num_key_value_heads", None) or heads) // heads
        kept = (width if self.net.is_activation_checkpointing else layer) if self.learns else keys_and_values
        self.most_tokens = max(1, free_memory(self.device) // 2 // ((2 * layer + layers * kept) * self.dtype.itemsize))
        # Enough to fill the matrix units. Training keeps every layer's activations, so a wide model takes fewer.
        on_gpu = 2**28 // layer if self.learns else 8192
        self.budget = min(self.most_tokens, on_gpu if self.device.type == "cuda" else 1024)

    def make_room(self, tokens: int) -> None:
        if tokens > self.most_tokens and not self.net.is_activation_checkpointing:
            with suppress(CaseError):
                recompute_activations(self.net)
                print(f"An example has {tokens:,} tokens, so activations are recomputed to save memory.")
                self._set_budget()

    def hook(self, on: bool) -> None:
        self.decoder.set_attn_implementation(HOOK if on else self._attention)
        for layer, forward in self._forwards.items():
            if on:
                layer.forward = forward
            else:
                del layer.forward

    @contextmanager
    def flat(self) -> Iterator[FlatEngine]:
        """The same weights as plain transformers and peft run them."""
        self.hook(False)
        try:
            yield FlatEngine(self.net)
        finally:
            self.hook(True)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """The last hidden states, [tokens, width]."""
        attended = []

        def layer_by_layer(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            if scoring.window not in (None, self._windows[layer]):
                raise CaseError("a layer has a window that its config does not show.")
            self.scorings[layer] = scoring._replace(window=self._windows[layer])
            self.key_shape, self.group = (key.shape[1], key.shape[2]), query.shape[1] // key.shape[1]
            attended.append(layer)
            return attend(layer, query, key, value, self.scorings[layer])

        output = self.decoder(
            input_ids=tokens[None], position_ids=positions[None], use_cache=False, attend=layer_by_layer
        )
        if attended != list(range(len(self._windows))):
            raise CaseError("not every layer attends once through transformers' attention interface.")
        return output.last_hidden_state[0]

    def logits(self, states: Tensor) -> Tensor:
        return self._logits(states)

    def _read(self, tree: Tree, caches: Sequence[KeysValues], keep: Keep = lambda *_: None) -> Tensor:
        attention = TreeAttention(tree, caches, self.device, self.dtype)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            keep(layer, key, value)
            return attention(layer, query, key, value, scoring)

        return self.forward(self.tensor(tree.tokens), self.tensor(tree.positions[tree.cached :]), attend)

    @torch.no_grad()
    def head(self, sequence: Prompt | Branch) -> Cached:
        """What stands before a question is read once for all questions."""
        tokens = sequence.tokens[: sequence.question.start]
        if tokens not in self._heads:
            cache: KeysValues = []
            self.prefill([Branch(tokens)], Cached((), []), lambda _, key, value: cache.append((key, value)))
            self._heads[tokens] = Cached(tokens, cache)
        return self._heads[tokens]

    def prefill(self, branches: Sequence[Branch], head: Cached, keep: Keep) -> None:
        """Give `keep` each layer's keys and values for the branches' tokens after the head, one after another."""
        tree = grow(branches, head.tokens)
        if tree.tokens:
            wanted = self.tensor(np.concatenate([slots[tree.cached :] for slots in tree.slots]) - tree.cached)
            self._read(tree, [head.cache], lambda layer, key, value: keep(layer, key[wanted], value[wanted]))

    def size(self, branches: Sequence[Branch]) -> int:
        return len(grow(branches, self.head(branches[0]).tokens).tokens)

    def _grown(self, branches: Sequence[Branch]) -> tuple[Tree, list[KeysValues]]:
        """The branches have one head. What was just written for their questions is not computed again."""
        head, asked = self.head(branches[0]), {b.tokens[: b.question.stop] for b in branches if b.question}
        written = [one for one in self._recent if len(one.tokens) - len(one.cache[0][0]) == len(head.tokens)]
        written = [one for one in written if any(one.tokens[: len(start)] == start for start in asked)]
        return grow(branches, head.tokens, [one.tokens for one in written]), [one.cache for one in (head, *written)]

    def states(self, branches: Sequence[Branch], reads: Iterable[Sequence[int]]) -> Tensor:
        """Where the branches name their question, `reads` must start at or after the last unmasked token."""
        tree, caches = self._grown(branches)
        wanted = np.concatenate([slots[list(at)] for slots, at in zip(tree.slots, reads, strict=True)]) - tree.cached
        return self._read(tree, caches).index_select(0, self.tensor(wanted))

    def continuing(self, branches: Sequence[Branch]) -> Generator[Tensor, dict[int, int]]:
        tree, caches = self._grown(branches)
        ends = {at: int(slots[-1]) for at, slots in enumerate(tree.slots)}
        while True:
            newest: KeysValues = []
            states = self._read(tree, caches, lambda _, key, value, to=newest: to.append((key, value)))  # type: ignore[misc]
            tokens = yield states[[slot - tree.cached for slot in ends.values()]]
            tree, caches = sprout(tree, [ends[at] for at in tokens], list(tokens.values())), [*caches, newest]
            ends = {at: slot for slot, at in enumerate(tokens, tree.cached)}

    def write(
        self, prompts: Sequence[Prompt], max_new_tokens: int, finished: Finished, most_rows: int | None = None
    ) -> Iterator[tuple[int, list[int]]]:
        def head(index: int) -> Tokens:
            return self.head(prompts[index]).tokens

        if not self.scorings:
            self.head(Prompt((0,), range(1, 1)))
        self._recent.clear()  # so that no rounding depends on an earlier call
        for start, indices in groupby(sorted(range(len(prompts)), key=head), head):
            waiting = {index: prompts[index] for index in indices}
            for index, tokens, cached in generate(
                self, self._heads[start], waiting, max_new_tokens, finished, most_rows
            ):
                self._recent.append(cached)
                while sum(len(one.cache[0][0]) for one in self._recent) > min(_RECENT_TOKENS, self.most_tokens // 2):
                    self._recent.popleft()
                yield index, tokens
