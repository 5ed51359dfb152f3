"""Greedy decoding steps for a table of rows. The prefix's keys and values are stored once for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from case.model.attention import KeysValues, additive_mask, flash, has_flash
from case.model.engine import Engine, Prefix
from case.model.tree import Branch, Tokens


def _cache_shape(engine: Engine, rows: int, span: int) -> tuple[int, ...]:
    config = engine.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return config.num_hidden_layers, 2, rows, span, config.num_key_value_heads, size


def row_bytes(engine: Engine, span: int) -> int:
    return torch.Size(_cache_shape(engine, 1, span)).numel() * engine.dtype.itemsize


class Rows:
    """`capacity` rows of up to `span` tokens after the prefix. Rows in use stand first, and only they cost time."""

    def __init__(self, engine: Engine, prefix: Prefix, capacity: int, span: int) -> None:
        self.engine, self.prefix, self.capacity, self.span = engine, prefix, capacity, span
        self.cache = torch.zeros(_cache_shape(engine, capacity, span), dtype=engine.dtype, device=engine.device)
        self.index = torch.arange(capacity, device=engine.device)
        self.token = torch.zeros_like(self.index)  # each row's newest token, which is not yet in the cache
        self.length = torch.zeros_like(self.index)  # each row's tokens in the cache
        self.fused = has_flash(engine.device, engine.dtype)
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.fused else None

    def load(self, first: int, prompts: Sequence[Tokens]) -> None:
        """Put prompts in the rows from `first` on."""
        lengths = [len(prompt) - 1 - len(self.prefix.tokens) for prompt in prompts]
        where = [row * self.span + at for row, length in enumerate(lengths, first) for at in range(length)]
        slots, flat = self.engine.tensor(where), self.cache.flatten(2, 3)

        def keep(layer: int, key: Tensor, value: Tensor) -> None:
            flat[layer, 0, slots], flat[layer, 1, slots] = key, value

        self.engine.prefill([Branch(prompt[:-1]) for prompt in prompts], self.prefix, keep)
        self.length[first : first + len(prompts)] = self.engine.tensor(lengths)
        self.token[first : first + len(prompts)] = self.engine.tensor([prompt[-1] for prompt in prompts])

    def copy(self, row: int, length: int) -> KeysValues:
        return [(keys, values) for keys, values in self.cache[:, :, row, :length].clone()]

    def move(self, source: int, target: int, length: int) -> None:
        self.cache[:, :, target, :length] = self.cache[:, :, source, :length]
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
        token, length, index = self.token[:rows], self.length[:rows], self.index[:rows]
        attention = (_FusedStep if self.fused else _PlainStep)(self, length + 1, longest)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self.cache[layer, :, :rows]
            keys[index, length], values[index, length] = key, value
            # Heads that share a key head act as several queries of it: [rows, group, key heads, head size].
            grouped = query.unflatten(1, (key.shape[1], -1)).transpose(1, 2).contiguous()
            output, own = attention.own(grouped, keys, values, scale)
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
        self.used, self.mask = used, additive_mask(allowed, table.engine.dtype)

    def own(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        if not query.is_cpu or query.shape[1] > 1:
            return self._attend(query, keys[:, : self.longest], values[:, : self.longest], self.mask, scale)
        # With one query for each key head, a CPU is several times quicker in float32, a row at a time.
        rows = zip(query.float().split(1), keys.split(1), values.split(1), self.used.tolist(), strict=True)
        outputs, totals = zip(
            *(self._attend(q, k[:, :used].float(), v[:, :used].float(), None, scale) for q, k, v, used in rows),
            strict=True,
        )
        return torch.cat(outputs), torch.cat(totals)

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
        keys, values = keys.flatten(0, 1), values.flatten(0, 1)
        output, total = flash(
            query.flatten(0, 1), keys, values, self.own_bounds, False, scale=scale, seqused_k=self.used
        )
        return output.view(query.shape), total.T.reshape(query.shape[:-1])

    def shared(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        output, total = flash(query.flatten(0, 1), keys, values, self.shared_bounds, False, scale=scale)
        return output.view(query.shape), total.T.reshape(query.shape[:-1])
