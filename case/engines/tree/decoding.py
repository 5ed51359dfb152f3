"""Decoding steps for a table of rows. The head's keys and values are stored once for all of them."""

import math
import mmap
from collections.abc import Sequence
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from case.engines.contract import additive_mask, draws, sample
from case.engines.tree.attention import Cached, KeysValues, Scoring, attention_weights, flash, has_flash
from case.records import Branch, Prompt
lazy from case.engines.tree.engine import TreeEngine

_BLOCK = 64  # tokens whose keys a CPU reads together


def _blocks(tokens: int) -> int:
    return -(-tokens // _BLOCK)


def _zeros(device: torch.device, dtype: torch.dtype, *shape: int) -> Tensor:
    """On a CPU, a page takes memory only once it is written, so a row pays for its length and not for its limit."""
    if device.type != "cpu":
        return torch.zeros(shape, device=device, dtype=dtype)
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


def _cache(engine: TreeEngine, rows: int, span: int, device: torch.device | str, fused: bool) -> tuple[Tensor, Tensor]:
    """Keys and values, each [layers, rows, blocks, tokens of a block, key heads, head size]."""
    blocks, (heads, size) = _blocks(span), engine.key_shape
    zeros = partial(_zeros, torch.device(device), engine.dtype, len(engine.scorings), rows)
    if fused:
        return zeros(blocks, _BLOCK, heads, size), zeros(blocks, _BLOCK, heads, size)
    # In memory they lie in the order that _RaggedStep reads them.
    keys, values = zeros(heads, blocks, size, _BLOCK), zeros(heads, blocks, _BLOCK, size)
    return keys.mT.movedim(2, -2), values.movedim(2, -2)


def row_bytes(engine: TreeEngine, span: int) -> int:
    return sum(part.nbytes for part in _cache(engine, 1, span, "meta", True))


class Rows:
    """`capacity` rows of up to `span` tokens after the head. Rows in use stand first, and only they cost time."""

    def __init__(self, engine: TreeEngine, head: Cached, capacity: int, span: int, sampled: bool = False) -> None:
        longest = len(head.tokens) + span
        plain = all(one.ordinary and (one.window or longest) >= longest for one in engine.scorings.values())
        self.fused = plain and has_flash(engine.device, engine.dtype)
        self.keys, self.values = _cache(engine, capacity, span, engine.device, self.fused)
        self.engine, self.head, self.capacity, self.span = engine, head, capacity, _blocks(span) * _BLOCK
        self.index = torch.arange(capacity, device=engine.device)
        self.token = torch.zeros_like(self.index)  # each row's newest token, which is not yet in the cache
        self.length = torch.zeros_like(self.index)  # each row's tokens in the cache
        self.sampled, self.temperature = sampled, torch.zeros(capacity, device=engine.device)
        self.draws = torch.zeros(capacity, self.span * sampled, device=engine.device)  # by a row's length
        self.kind = _FusedStep if self.fused else _RaggedStep
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.fused else None

    @cached_property
    def head_cache(self) -> KeysValues:
        return [
            (key.transpose(0, 1).contiguous(), value.transpose(0, 1).contiguous()) for key, value in self.head.cache
        ]

    def load(self, first: int, given: Sequence[Prompt]) -> None:
        """Put prompts in the rows from `first` on."""
        prompts = [prompt.tokens for prompt in given]
        lengths = [len(prompt) - 1 - len(self.head.tokens) for prompt in prompts]
        where = [(row, *divmod(at, _BLOCK)) for row, length in enumerate(lengths, first) for at in range(length)]
        keep = partial(self._store, self.engine.tensor(where).view(-1, 3).unbind(1))
        self.engine.prefill([Branch(prompt[:-1]) for prompt in prompts], self.head, keep)
        self.length[first : first + len(prompts)] = self.engine.tensor(lengths)
        self.token[first : first + len(prompts)] = self.engine.tensor([prompt[-1] for prompt in prompts])
        for row, (prompt, length) in enumerate(zip(given, lengths, strict=True), first) if self.sampled else ():
            self.temperature[row] = prompt.temperature
            self.draws[row, length:] = self.engine.tensor(draws(prompt, self.span - length))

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
        for part in (self.token, self.length, self.temperature, self.draws):
            part[target] = part[source]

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

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            self._store(where, layer, key, value)
            return attention(layer, query.unflatten(1, (key.shape[1], -1)), scoring).flatten(1, 2)

        states = self.engine.forward(token, length + len(self.head.tokens), attend)
        logits = self.engine.logits(states)
        if self.sampled:
            token.copy_(sample(logits, self.temperature[:rows], self.draws[self.index[:rows], length]))
        else:
            token.copy_(logits.max(-1).indices)
        length += 1


class _RaggedStep:
    """Attention for one step, over the head's keys and then each row's own. Without flash attention, matrix products
    are slow with few queries, and pay for the longest row in each row.

    Both products are weighted sums of a table's lines, which `embedding_bag` reads at the memory's speed. For the
    scores, a line is one coordinate of a block of keys. Attention heads that share keys act as several queries of them:
    query and output are [rows, key heads, group, head size].
    """

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        blocks, _, heads, size = table.values.shape[2:]
        self.shared, self.head_cache = len(table.head.tokens), table.head_cache
        self.keys = table.keys[:, : len(used)].movedim(-2, 2).mT.flatten(1, -3)
        self.values = table.values[:, : len(used)].movedim(-2, 2).flatten(1, -2)
        first, width = _blocks(self.shared) * _BLOCK, _blocks(longest) * _BLOCK  # of the own keys' scores
        shape = (heads, len(used), table.engine.group, first + width)
        self.buffer = cache(partial(torch.full, shape, -torch.inf, device=used.device))
        count = partial(torch.arange, device=used.device)
        live = count(0, width, _BLOCK) < used[:, None, None].expand(*shape[:-1], 1)
        head, row, _, block = live.nonzero().T[..., None]  # each block that each query reads
        stored = (row * heads + head) * blocks + block
        self.key_lines, self.value_lines = stored * size + count(size), (stored * _BLOCK + count(_BLOCK)).flatten()
        self.queries, self.starts = live.flatten(0, 2).nonzero()[:, 0], (block == 0).nonzero()[:, 0] * _BLOCK
        self.places = (self.queries * shape[-1] + first) // _BLOCK + block[:, 0]
        self.mask = additive_mask(block * _BLOCK + count(_BLOCK) < used[row], table.engine.dtype)
        self.stored, self.longest = stored[:, 0], self.shared + longest
        self._newest, self._columns = used + self.shared - 1, (first, width)

    @cached_property
    def distance(self) -> Tensor:
        """From each row's newest position to that of each of its scores."""
        head, own = (torch.arange(count, device=self._newest.device) for count in self._columns)
        return (self._newest[:, None] - torch.cat([head, own + self.shared]))[:, None]

    def __call__(self, layer: int, query: Tensor, scoring: Scoring) -> Tensor:
        query = query.transpose(0, 1).contiguous()

        def scores(scaled: Tensor) -> Tensor:
            dtype = scaled.dtype
            found, keys, lines = self.buffer(dtype=dtype), self.keys[layer], self.key_lines
            if keys.dtype != dtype:  # only the blocks in use are converted
                stored, which = self.stored.unique(return_inverse=True)
                keys, lines = keys[stored].to(dtype), lines + ((which - self.stored) * keys.shape[1])[:, None]
            queries = scaled.flatten(0, 2).index_select(0, self.queries)
            own = embedding_bag(lines, keys.flatten(0, 1), mode="sum", per_sample_weights=queries)
            found.view(-1, _BLOCK).index_copy_(0, self.places, scoring.capped(own).add_(self.mask))
            if self.shared:
                shared = self.head_cache[layer][0].to(dtype)
                found.flatten(1, 2)[..., : self.shared] = scoring.capped(torch.bmm(scaled.flatten(1, 2), shared.mT))
            window = scoring.window or self.longest
            return found.masked_fill(self.distance >= window, -torch.inf) if window < self.longest else found

        if scoring.ordinary:
            weights, totals = attention_weights(scores, query, scoring.scale)
        else:
            weights, totals = scoring.weights(scores(query.float() * scoring.scale)).to(query.dtype), 1
        shares = weights.view(-1, _BLOCK).index_select(0, self.places).flatten()
        output = embedding_bag(self.value_lines, self.values[layer], self.starts, mode="sum", per_sample_weights=shares)
        output = output.view(*weights.shape[:-1], -1)
        if self.shared:
            output.flatten(1, 2).baddbmm_(weights.flatten(1, 2)[..., : self.shared], self.head_cache[layer][1])
        return output.div_(totals).transpose(0, 1)


class _FusedStep:
    """The same with flash attention. It reads each row's length on the device, so one graph serves every step."""

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        group, prefix = table.engine.group, len(table.head.tokens)
        counter = torch.arange(len(used) + 1, dtype=torch.int32, device=used.device)
        self.table, self.used = table, used.int()
        self.own = (counter * group, counter * table.span, group, longest)
        self.shared = (counter[:2] * (len(used) * group), counter[:2] * prefix, len(used) * group, prefix)

    def __call__(self, layer: int, query: Tensor, scoring: Scoring) -> Tensor:
        table, rows, scale = self.table, len(query), scoring.scale
        queries = query.transpose(1, 2).contiguous().flatten(0, 1)
        keys, values = (part[layer, :rows].flatten(0, 2) for part in (table.keys, table.values))
        output, own = flash(queries, keys, values, self.own, False, scale=scale, seqused_k=self.used)
        if table.head.tokens:
            # Softmax over both sets of keys is the two outputs, weighted by their sums of exponentials.
            prefix_output, shared = flash(queries, *table.head.cache[layer], self.shared, False, scale=scale)
            output = torch.lerp(output.float(), prefix_output.float(), (shared - own).sigmoid_().T[..., None])
        return output.to(query.dtype).unflatten(0, (rows, -1)).transpose(1, 2)
