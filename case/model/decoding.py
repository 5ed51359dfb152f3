"""Greedy decoding steps for a table of rows. The prefix's keys and values are stored once for all of them."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from case.model.attention import KeysValues, additive_mask, attention_weights, flash, has_flash
from case.model.engine import Engine, Prefix
from case.model.tree import Branch, Tokens

_BLOCK = 64  # tokens whose keys a CPU reads together


def _blocks(tokens: int) -> int:
    return -(-tokens // _BLOCK)


def _step_kind(engine: Engine) -> type[_FusedStep | _PlainStep]:
    if has_flash(engine.device, engine.dtype):
        return _FusedStep
    return _RaggedStep if engine.device.type == "cpu" else _PlainStep


def _cache(engine: Engine, rows: int, span: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Keys and values, each [layers, rows, blocks, tokens of a block, key heads, head size]."""
    config = engine.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    layers, blocks, heads = config.num_hidden_layers, _blocks(span), config.num_key_value_heads
    zeros = partial(torch.zeros, layers, rows, device=device, dtype=engine.dtype)
    if _step_kind(engine) is not _RaggedStep:
        return zeros(blocks, _BLOCK, heads, size), zeros(blocks, _BLOCK, heads, size)
    # In memory they lie in the order that _RaggedStep reads them.
    keys, values = zeros(heads, blocks, size, _BLOCK), zeros(heads, blocks, _BLOCK, size)
    return keys.mT.movedim(2, -2), values.movedim(2, -2)


def row_bytes(engine: Engine, span: int) -> int:
    return sum(part.nbytes for part in _cache(engine, 1, span, "meta"))


class Rows:
    """`capacity` rows of up to `span` tokens after the prefix. Rows in use stand first, and only they cost time."""

    def __init__(self, engine: Engine, prefix: Prefix, capacity: int, span: int) -> None:
        self.keys, self.values = _cache(engine, capacity, span, engine.device)
        self.engine, self.prefix, self.capacity, self.span = engine, prefix, capacity, _blocks(span) * _BLOCK
        self.index = torch.arange(capacity, device=engine.device)
        self.token = torch.zeros_like(self.index)  # each row's newest token, which is not yet in the cache
        self.length = torch.zeros_like(self.index)  # each row's tokens in the cache
        self.kind = _step_kind(engine)
        self.fused = self.kind is _FusedStep
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.fused else None

    @cached_property
    def prefix_by_head(self) -> KeysValues:
        return [
            (key.transpose(0, 1).contiguous(), value.transpose(0, 1).contiguous()) for key, value in self.prefix.cache
        ]

    def load(self, first: int, prompts: Sequence[Tokens]) -> None:
        """Put prompts in the rows from `first` on."""
        lengths = [len(prompt) - 1 - len(self.prefix.tokens) for prompt in prompts]
        where = [(row, *divmod(at, _BLOCK)) for row, length in enumerate(lengths, first) for at in range(length)]
        keep = partial(self._store, self.engine.tensor(where).view(-1, 3).unbind(1))
        self.engine.prefill([Branch(prompt[:-1]) for prompt in prompts], self.prefix, keep)
        self.length[first : first + len(prompts)] = self.engine.tensor(lengths)
        self.token[first : first + len(prompts)] = self.engine.tensor([prompt[-1] for prompt in prompts])

    def _store(self, where: tuple[Tensor, ...], layer: int, key: Tensor, value: Tensor) -> None:
        self.keys[layer][where], self.values[layer][where] = key, value

    def copy(self, row: int, length: int) -> KeysValues:
        keys, values = (
            part[:, row, : _blocks(length)].clone(memory_format=torch.contiguous_format)
            for part in (self.keys, self.values)
        )
        return list(zip(keys.flatten(1, 2)[:, :length], values.flatten(1, 2)[:, :length], strict=True))

    def move(self, source: int, target: int, length: int) -> None:
        for part in (self.keys, self.values):
            part[:, target, : _blocks(length)] = part[:, source, : _blocks(length)]
        self.token[target], self.length[target] = self.token[source], self.length[source]

    def advance(self, rows: int, steps: int, longest: int) -> list[list[int]]:
        """The next `steps` tokens of the first `rows` rows. The host waits for the device once, at the end."""
        padded = min(max(8, 1 << (rows - 1).bit_length()), self.capacity)  # few sizes, so few graphs
        self.length[rows:] = 0
        written = []
        for step in range(1, steps + 1):
            if self.fused:
                self._replay(padded)
            else:
                with torch.inference_mode():  # less bookkeeping in each of a step's many small operations
                    self._step(rows, longest + step)
            written.append(self.token[:rows].clone())
        return torch.stack(written, 1).tolist()

    def _replay(self, rows: int) -> None:
        if rows in self.graphs:
            self.graphs[rows].replay()
            return
        self._step(rows, self.span)  # this is the step, and the warm-up that capturing needs; capturing runs nothing
        self.graphs[rows] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graphs[rows], pool=self.pool):
            self._step(rows, self.span)

    def _step(self, rows: int, longest: int) -> None:
        token, length = self.token[:rows], self.length[:rows]
        where = (self.index[:rows], length // _BLOCK, length % _BLOCK)
        attention = self.kind(self, length + 1, longest)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            self._store(where, layer, key, value)
            return attention(layer, query.unflatten(1, (key.shape[1], -1)), scale).flatten(1, 2)

        states = self.engine.forward(token, length + len(self.prefix.tokens), attend)
        token.copy_(self.engine.head(states).max(-1).indices)
        length += 1


class _PlainStep:
    """Attention for one step, over the prefix's keys and then each row's own.

    Heads that share a key head act as several queries of it: query and output are [rows, key heads, group, head size].
    """

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        config, self.shared = table.engine.config, len(table.prefix.tokens)
        heads, self.prefix, self.used = config.num_key_value_heads, table.prefix_by_head, used[:, None, None]
        self.keys, self.values = (part[:, : len(used)] for part in (table.keys, table.values))
        self.first, self.width = _blocks(self.shared) * _BLOCK, _blocks(longest) * _BLOCK  # of the own keys' scores
        self.shape = (heads, len(used), config.num_attention_heads // heads, self.first + self.width)
        self.buffer = cache(partial(torch.full, self.shape, -torch.inf, device=used.device))

    def __call__(self, layer: int, query: Tensor, scale: float) -> Tensor:
        query = query.transpose(0, 1).contiguous()

        def scores(dtype: torch.dtype) -> Tensor:
            found, scaled = self.buffer(dtype=dtype), query.to(dtype) * scale
            self._score_own(layer, scaled, found)
            if self.prefix:
                keys = self.prefix[layer][0].to(dtype)
                found.flatten(1, 2)[..., : self.shared] = torch.bmm(scaled.flatten(1, 2), keys.mT)
            return found

        weights = attention_weights(scores, query)
        output = self._sum_own(layer, weights)
        if self.prefix:
            output.flatten(1, 2).baddbmm_(weights.flatten(1, 2)[..., : self.shared], self.prefix[layer][1])
        return output.transpose(0, 1)

    @cached_property
    def _unused(self) -> Tensor:
        return torch.arange(self.width, device=self.used.device) >= self.used

    def _by_head(self, part: Tensor) -> Tensor:
        return part.flatten(1, 2)[:, : self.width].movedim(2, 0)

    def _score_own(self, layer: int, query: Tensor, scores: Tensor) -> None:
        found = query @ self._by_head(self.keys[layer]).to(query.dtype).mT
        scores[..., self.first :] = found.masked_fill_(self._unused, -torch.inf)

    def _sum_own(self, layer: int, weights: Tensor) -> Tensor:
        return weights[..., self.first :] @ self._by_head(self.values[layer])


class _RaggedStep(_PlainStep):
    """The same for a CPU, whose matrix products are slow with few queries and pay for the longest row in each row.

    Both products are weighted sums of a table's lines, which `embedding_bag` reads at the memory's speed. For the
    scores, a line is one coordinate of a block of keys.
    """

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        super().__init__(table, used, longest)
        blocks, _, heads, size = table.values.shape[2:]
        self.keys, self.values = self.keys.movedim(-2, 2).mT.flatten(1, -3), self.values.movedim(-2, 2).flatten(1, -2)
        live = torch.arange(0, self.width, _BLOCK) < self.used.expand(*self.shape[:-1], 1)
        head, row, _, block = live.nonzero().T[..., None]  # each block that each query reads
        stored, within = (row * heads + head) * blocks + block, torch.arange(_BLOCK)
        self.key_lines, self.value_lines = stored * size + torch.arange(size), (stored * _BLOCK + within).flatten()
        self.queries, self.starts = live.flatten(0, 2).nonzero()[:, 0], (block == 0).nonzero()[:, 0] * _BLOCK
        self.places = (self.queries * self.shape[-1] + self.first) // _BLOCK + block[:, 0]
        self.mask = additive_mask(block * _BLOCK + within < used[row], table.engine.dtype)
        self.stored = stored[:, 0]

    def _score_own(self, layer: int, query: Tensor, scores: Tensor) -> None:
        keys, lines = self.keys[layer], self.key_lines
        if keys.dtype != query.dtype:  # only the blocks in use are converted
            stored, which = self.stored.unique(return_inverse=True)
            keys, lines = keys[stored].to(query.dtype), lines + ((which - self.stored) * keys.shape[1])[:, None]
        queries = query.flatten(0, 2).index_select(0, self.queries)
        found = embedding_bag(lines, keys.flatten(0, 1), mode="sum", per_sample_weights=queries)
        scores.view(-1, _BLOCK).index_copy_(0, self.places, found.add_(self.mask))

    def _sum_own(self, layer: int, weights: Tensor) -> Tensor:
        shares = weights.view(-1, _BLOCK).index_select(0, self.places).flatten()
        output = embedding_bag(self.value_lines, self.values[layer], self.starts, mode="sum", per_sample_weights=shares)
        return output.view(*weights.shape[:-1], -1)


class _FusedStep:
    """The same with flash attention. It reads each row's length on the device, so one graph serves every step."""

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        config = table.engine.config
        group, prefix = config.num_attention_heads // config.num_key_value_heads, len(table.prefix.tokens)
        counter = torch.arange(len(used) + 1, dtype=torch.int32, device=used.device)
        self.table, self.used = table, used.int()
        self.own = (counter * group, counter * table.span, group, longest)
        self.shared = (counter[:2] * (len(used) * group), counter[:2] * prefix, len(used) * group, prefix)

    def __call__(self, layer: int, query: Tensor, scale: float) -> Tensor:
        table, rows = self.table, len(query)
        queries = query.transpose(1, 2).contiguous().flatten(0, 1)
        keys, values = (part[layer, :rows].flatten(0, 2) for part in (table.keys, table.values))
        output, own = flash(queries, keys, values, self.own, False, scale=scale, seqused_k=self.used)
        if table.prefix.tokens:
            # Softmax over both sets of keys is the two outputs, weighted by their sums of exponentials.
            prefix_output, shared = flash(queries, *table.prefix.cache[layer], self.shared, False, scale=scale)
            output = torch.lerp(output.float(), prefix_output.float(), (shared - own).sigmoid_().T[..., None])
        return output.to(query.dtype).unflatten(0, (rows, -1)).transpose(1, 2)
