"""A transformers model that reads token trees."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from case.model.attention import HOOK, Attend, KeysValues, TreeAttention
from case.model.device import free_memory
from case.model.layers import quick_forwards
from case.model.tree import Branch, Tokens, Tree, grow


@dataclass(frozen=True)
class Prefix:
    """Tokens that begin every branch, read once."""

    tokens: Tokens = ()
    cache: KeysValues = field(default_factory=list)


NO_PREFIX = Prefix()


@dataclass(frozen=True)
class Written:
    """A prompt and what decoding added to it, with the keys and values of all that follows the prefix."""

    tokens: Tokens
    cache: KeysValues


class Engine:
    def __init__(self, net: Any, checkpointing: bool = False) -> None:
        """`net` is a causal language model, with any LoRA layers in place, and in training mode if it is to learn."""
        if checkpointing:
            net.activation_checkpointing_enable({"use_reentrant": False})
        self.net, self.config = net, net.config
        self.decoder, self.head = net.get_decoder(), net.get_output_embeddings()
        self.device, self.dtype = net.device, net.get_input_embeddings().weight.dtype
        self._forwards = quick_forwards(net)
        self._hook(True)
        self.room = self._room(checkpointing)
        self.budget = min(self.room, 8192 if self.device.type == "cuda" else 1024)  # enough to fill the matrix units

    def _hook(self, on: bool) -> None:
        self.net.set_attn_implementation(HOOK if on else "sdpa")
        for layer, forward in self._forwards.items():
            if on:
                layer.forward = forward
            else:
                del layer.forward

    @contextmanager
    def plain(self) -> Iterator[Any]:
        """The same weights as plain transformers and peft run them."""
        self._hook(False)
        try:
            yield self.net
        finally:
            self._hook(True)

    def _room(self, checkpointing: bool) -> int:
        """About how many tokens can go through the model at once in half of the free memory."""
        config, training = self.config, self.net.training
        layer = 12 * config.hidden_size + 4 * getattr(config, "intermediate_size", 4 * config.hidden_size)
        kept = config.hidden_size if checkpointing else layer
        per_token = (2 * layer + training * config.num_hidden_layers * kept) * self.dtype.itemsize
        return free_memory(self.device) // 2 // per_token

    def tensor(self, values: Sequence[Any] | np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """The last hidden states, [tokens, width]."""
        output = self.decoder(input_ids=tokens[None], position_ids=positions[None], use_cache=False, attend=attend)
        return output.last_hidden_state[0]

    def _read(
        self, tree: Tree, caches: Sequence[KeysValues], keep: Callable[[int, Tensor, Tensor], object] | None = None
    ) -> Tensor:
        attention = TreeAttention(tree, caches, self.device, self.dtype)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            if keep:
                keep(layer, key, value)
            return attention(layer, query, key, value, scale)

        return self.forward(self.tensor(tree.tokens), self.tensor(tree.positions), attend)

    def states(
        self,
        branches: Sequence[Branch],
        reads: Iterable[Sequence[int]],
        prefix: Prefix = NO_PREFIX,
        written: Sequence[Written] = (),
    ) -> Tensor:
        """The last hidden states at each branch's `reads` positions, one after another. What the branches share with
        `written` is not computed again, so `reads` must then start at or after a branch's last unmasked token."""
        tree = grow(branches, prefix.tokens, [one.tokens for one in written])
        wanted = np.concatenate([slots[list(at)] for slots, at in zip(tree.slots, reads, strict=True)]) - tree.cached
        return self._read(tree, [prefix.cache, *(one.cache for one in written)]).index_select(0, self.tensor(wanted))

    def prefill(
        self, branches: Sequence[Branch], prefix: Prefix, keep: Callable[[int, Tensor, Tensor], object]
    ) -> None:
        """Give `keep` each layer's keys and values for the branches' tokens after the prefix, one after another."""
        tree = grow(branches, prefix.tokens)
        if tree.tokens:
            wanted = self.tensor(np.concatenate([slots[tree.cached :] for slots in tree.slots]) - tree.cached)
            self._read(tree, [prefix.cache], lambda layer, key, value: keep(layer, key[wanted], value[wanted]))

    @torch.no_grad()
    def remember(self, tokens: Tokens) -> Prefix:
        cache: KeysValues = []
        self.prefill([Branch(tokens)], NO_PREFIX, lambda _, key, value: cache.append((key, value)))
        return Prefix(tokens, cache)
