"""Greedy decoding steps for a table of rows. The prefix's keys and values are stored once for all of them."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from case.model.attention import KeysValues, additive_mask, flash, has_flash
from case.model.engine import Engine, Prefix
from case.model.tree import Branch, Tokens

_BLOCK = 32  # tokens whose keys a CPU reads together


def _blocks(tokens: int) -> int:
    return -(-tokens // _BLOCK)


def _cache(engine: Engine, rows: int, span: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Keys and values, each [layers, rows, blocks, tokens of a block, key heads, head size]."""
    config = engine.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    layers, blocks, heads = config.num_hidden_layers, _blocks(span), config.num_key_value_heads
    zeros = partial(torch.zeros, layers, rows, device=device, dtype=engine.dtype)
    if engine.device.type != "cpu" or has_flash(engine.device, engine.dtype):
        return zeros(blocks, _BLOCK, heads, size), zeros(blocks, _BLOCK, heads, size)
    # In memory they lie in the order that _RaggedStep reads them.
    keys, values = zeros(heads, blocks, size, _BLOCK, dtype=torch.float32), zeros(heads, blocks, _BLOCK, size)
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
        self.fused = has_flash(engine.device, engine.dtype)
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.fused else None

    def load(self, first: int, prompts: Sequence[Tokens]) -> None:
        """Put prompts in the rows from `first` on."""
        lengths = [len(prompt) - 1 - len(self.prefix.tokens) for prompt in prompts]
        where = [(row, *divmod(at, _BLOCK)) for row, length in enumerate(lengths, first) for at in range(length)]
        keep = partial(self._store, self.engine.tensor(where).view(-1, 3).unbind(1))
        self.engine.prefill([Branch(prompt[:-1]) for prompt in prompts], self.prefix, keep)
        self.length[first : first + len(prompts)] = self.engine.tensor(lengths)
        self.token[first : first + len(prompts)] = self.engine.tensor([prompt[-1] for prompt in prompts])

    def _store(self, where: tuple[Tensor, ...], layer: int, key: Tensor, value: Tensor) -> None:
        self.keys[layer][where], self.values[layer][where] = key.to(self.keys.dtype), value

    def copy(self, row: int, length: int) -> KeysValues:
        keys, values = (
            part[:, row, : _blocks(length)].to(self.engine.dtype, copy=True, memory_format=torch.contiguous_format)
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
        kind = _FusedStep if self.fused else _RaggedStep if token.is_cpu else _PlainStep
        attention = kind(self, length + 1, longest)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            self._store(where, layer, key, value)
            # Heads that share a key head act as several queries of it: [rows, group, key heads, head size].
            grouped = query.unflatten(1, (key.shape[1], -1)).transpose(1, 2).contiguous()
            output, own = attention.own(grouped, self.keys[layer, :rows], self.values[layer, :rows], scale)
            if self.prefix.tokens:
                # Softmax over both sets of keys is the two outputs, weighted by their sums of exponentials.
                prefix_output, shared = attention.shared(grouped, *self.prefix.cache[layer], scale)
                output = torch.lerp(output.float(), prefix_output.float(), (shared - own).sigmoid_()[..., None])
            return output.to(query.dtype).transpose(1, 2).flatten(1, 2)

        states = self.engine.forward(token, length + len(self.prefix.tokens), attend)
        token.copy_(self.engine.head(states).max(-1).indices)
        length += 1


class _PlainStep:
    """Attention for one step. Both methods give (output, log-sum-exp), laid out like the query."""

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        self.longest = longest
        allowed = torch.arange(longest, device=used.device) < used[:, None, None, None]
        self.mask = additive_mask(allowed, table.engine.dtype)

    def own(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        keys, values = (part.flatten(1, 2)[:, : self.longest] for part in (keys, values))
        return self._attend(query, keys, values, self.mask, scale)

    def shared(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        output, total = self._attend(query.flatten(0, 1)[None], keys[None], values[None], None, scale)
        return output.reshape(query.shape), total.reshape(query.shape[:-1])

    @staticmethod
    def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
        q, k, v = (states.transpose(1, 2) for states in (query, key, value))
        if q.is_cpu:
            output, total = torch._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask, scale=scale)
        else:
            scores = q.float() @ k.float().mT * scale + (0 if mask is None else mask)
            output, total = scores.softmax(-1) @ v.float(), scores.logsumexp(-1)
        return output.transpose(1, 2), total.transpose(1, 2)


class _RaggedStep(_PlainStep):
    """The same for a CPU, whose attention kernels are slow with few queries and pay for the longest row in each row.

    Both products are weighted sums of a table's lines, which `embedding_bag` reads at the memory's speed. For the
    scores, a line is one coordinate of a block of keys; they are float32 so that the scores are.
    """

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        blocks, _, heads, size = table.values.shape[2:]
        group, within = table.engine.config.num_attention_heads // heads, torch.arange(_BLOCK)
        live = (torch.arange(0, longest, _BLOCK) < used[:, None, None, None]).expand(-1, heads, group, -1)
        row, head, _, block = live.nonzero().T[..., None]  # each block that each query reads
        stored = (row * heads + head) * blocks + block
        self.key_lines, self.value_lines = stored * size + torch.arange(size), (stored * _BLOCK + within).flatten()
        self.places, self.starts = live.flatten().nonzero()[:, 0], (block == 0).nonzero()[:, 0] * _BLOCK
        self.queries = self.places // live.shape[-1]
        self.mask = additive_mask(block * _BLOCK + within < used[row], torch.float32)
        self.scores = torch.full((*live.shape, _BLOCK), -torch.inf, dtype=torch.float32)

    def own(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        keys, values = keys.movedim(-2, 1).mT.view(-1, _BLOCK), values.movedim(-2, 1).flatten(0, -2)
        queries = query.transpose(1, 2).flatten(0, 2).float().mul(scale).index_select(0, self.queries)
        found = embedding_bag(self.key_lines, keys, mode="sum", per_sample_weights=queries)
        self.scores.view(-1, _BLOCK).index_copy_(0, self.places, found.add_(self.mask))
        scores = self.scores.flatten(-2)
        weights = scores.softmax(-1)
        total = scores.amax(-1) - weights.amax(-1).log_()
        shares = weights.view(-1, _BLOCK).index_select(0, self.places).to(values.dtype).flatten()
        output = embedding_bag(self.value_lines, values, self.starts, mode="sum", per_sample_weights=shares)
        return output.view(*total.shape, -1).transpose(1, 2), total.transpose(1, 2)


class _FusedStep:
    """The same with flash attention. It reads each row's length on the device, so one graph serves every step."""

    def __init__(self, table: Rows, used: Tensor, longest: int) -> None:
        config = table.engine.config
        group, prefix = config.num_attention_heads // config.num_key_value_heads, len(table.prefix.tokens)
        counter = torch.arange(len(used) + 1, dtype=torch.int32, device=used.device)
        self.used = used.int()
        self.own_bounds = (counter * group, counter * table.span, group, longest)
        self.shared_bounds = (counter[:2] * (len(used) * group), counter[:2] * prefix, len(used) * group, prefix)

    def own(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        keys, values = keys.flatten(0, 2), values.flatten(0, 2)
        output, total = flash(
            query.flatten(0, 1), keys, values, self.own_bounds, False, scale=scale, seqused_k=self.used
        )
        return output.view(query.shape), total.T.reshape(query.shape[:-1])

    def shared(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        output, total = flash(query.flatten(0, 1), keys, values, self.shared_bounds, False, scale=scale)
        return output.view(query.shape), total.T.reshape(query.shape[:-1])
