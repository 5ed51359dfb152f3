"""The attention hook. A forward pass names its own attention as an argument, so checkpointing replays it exactly."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface

from case.engines.contract import additive_mask
from case.engines.tree.layout import Segment, Tree
from case.records import Tokens

HOOK = "case_tree"
# Of a query's exponentiated scores on a CPU. Past it, bfloat16 rounds the scores too much, and float32 nears its range.
_MOST_TOTAL = {torch.bfloat16: math.exp(32), torch.float32: math.exp(64)}


class Scoring(NamedTuple):
    """How one layer turns queries and keys into weights."""

    scale: float
    window: int | None = None  # it sees this many positions, its own among them
    cap: float | None = None  # scores are squeezed to within this
    sinks: Tensor | None = None  # for each head, the score of a key that has no value

    @property
    def ordinary(self) -> bool:
        return self.cap is None and self.sinks is None

    def capped(self, scores: Tensor) -> Tensor:
        return scores if self.cap is None else self.cap * (scores / self.cap).tanh()

    def weights(self, scores: Tensor) -> Tensor:
        """`scores` is [key heads, tokens, the heads that share one, keys]."""
        if self.sinks is None:
            return scores.softmax(-1)
        sinks = self.sinks.view(len(scores), 1, -1, 1).expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1].contiguous()


# (layer, query, key, value, scoring) -> output; every tensor is [tokens, heads, head size]
type Attend = Callable[[int, Tensor, Tensor, Tensor, Scoring], Tensor]
type KeysValues = list[tuple[Tensor, Tensor]]  # one pair for each layer


class Cached(NamedTuple):
    tokens: Tokens
    cache: KeysValues


def _hook(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **given: Any) -> Any:
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    scoring = Scoring(scale, given.get("sliding_window"), given.get("softcap"), given.get("s_aux"))
    return attend(module.layer_idx, query, key, value, scoring)[None].contiguous(), None


AttentionInterface.register(HOOK, _hook)


@cache
def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    """Found by trying, since it depends on the card and on how torch was built."""
    if device.type != "cuda" or dtype == torch.float32:
        return False
    states, offsets = torch.ones(2, 1, 64, device=device, dtype=dtype), torch.tensor([0, 2], device=device).int()
    try:
        return bool(flash(states, states, states, (offsets, offsets, 2, 2), True)[0].eq(1).all())
    except RuntimeError:
        return False


def flash(
    query: Tensor, key: Tensor, value: Tensor, bounds: tuple[Tensor, Tensor, int, int], causal: bool, **options: Any
) -> tuple[Tensor, Tensor]:
    """Flash attention over ragged sequences: (output, log-sum-exp). `bounds` is their offsets and longest lengths."""
    return torch.ops.aten._flash_attention_forward(query, key, value, *bounds, 0.0, causal, False, **options)[:2]


class TreeAttention:
    """Each segment attends to the slots that it can see, and to nothing else."""

    def __init__(self, tree: Tree, caches: Sequence[KeysValues], device: torch.device, dtype: torch.dtype) -> None:
        self.tree, self.caches, self.device, self.dtype = tree, list(filter(None, caches)), device, dtype
        self.kernels: dict[tuple[bool, int | None], _Fused | _Blocked] = {}

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        if self.caches:
            keys, values = zip(*(cache[layer] for cache in self.caches), strict=True)
            key, value = torch.cat([*keys, key]), torch.cat([*values, value])
        # Flash attention's own window counts places among the gathered keys, and ours must count positions.
        window = scoring.window if scoring.window and scoring.window <= self.tree.positions.max() else None
        fused = has_flash(self.device, self.dtype) and scoring.ordinary and not window
        if (fused, window) not in self.kernels:
            made = _Fused(self.tree, self.device) if fused else _Blocked(self.tree, window, self.device, self.dtype)
            self.kernels[fused, window] = made
        return self.kernels[fused, window](query, key, value, scoring)


class _Fused:
    """One kernel for many segments, with no mask: each is a causal sequence over its own gathered keys."""

    MOST_KEYS = 2**17  # gathered at once, and one segment's more: 0.5 GB for Llama-3.1-8B

    def __init__(self, tree: Tree, device: torch.device) -> None:
        self.rows, self.calls = [], []
        before = accumulate((len(segment.visible) for segment in tree.segments), initial=0)
        for _, run in groupby(zip(tree.segments, before, strict=False), lambda pair: pair[1] // self.MOST_KEYS):
            segments = [segment for segment, _ in run]
            queries, keys = [one.stop - one.start for one in segments], [len(one.visible) for one in segments]
            offsets = torch.tensor(
                [[0, *accumulate(queries)], [0, *accumulate(keys)]], dtype=torch.int32, device=device
            )
            visible = torch.from_numpy(np.concatenate([segment.visible for segment in segments])).to(device)
            self.rows.append(sum(queries))
            self.calls.append((visible, (offsets[0], offsets[1], max(queries), max(keys))))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        outputs = [
            flash(q, key.index_select(0, visible), value.index_select(0, visible), bounds, True, scale=scoring.scale)[0]
            for q, (visible, bounds) in zip(query.split(self.rows), self.calls, strict=True)
        ]
        return torch.cat(outputs) if outputs[1:] else outputs[0]


@dataclass
class _Block:
    """Neighbouring pieces of segments that go through attention together, over all the slots that any of them sees."""

    visible: np.ndarray
    pieces: list[Segment] = field(default_factory=list)

    MOST_QUERIES = 128

    @property
    def queries(self) -> int:
        return self.pieces[-1].stop - self.pieces[0].start

    def cost(self, slow_products: bool) -> int:
        """In query-key pairs: their own number, and what gathering each key and making a call cost in their terms."""
        gathering, call = (8, 1000) if slow_products else (32, 4000)
        return (self.queries + gathering) * len(self.visible) + call

    def allowed(self, slots: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                np.isin(slots, piece.visible) & (slots <= np.arange(piece.start, piece.stop)[:, None])
                for piece in self.pieces
            ]
        )


def _pieces(segment: Segment, positions: np.ndarray, window: int | None) -> Iterator[Segment]:
    for start in range(segment.start, segment.stop, _Block.MOST_QUERIES):
        stop = min(start + _Block.MOST_QUERIES, segment.stop)
        visible = segment.visible[: len(segment.visible) - (segment.stop - stop)]
        yield Segment(start, stop, visible[positions[visible] > positions[start] - window] if window else visible)


class _Blocked:
    """For any device and dtype: a small additive mask for each block."""

    def __init__(self, tree: Tree, window: int | None, device: torch.device, dtype: torch.dtype) -> None:
        blocks: list[_Block] = []
        slow = device.type == "cpu" and dtype == torch.float32
        for piece in (piece for segment in tree.segments for piece in _pieces(segment, tree.positions, window)):
            blocks.append(_Block(piece.visible, [piece]))
            if len(blocks) > 1:
                merged = _Block(np.union1d(blocks[-2].visible, piece.visible), [*blocks[-2].pieces, piece])
                if merged.cost(slow) <= blocks[-2].cost(slow) + blocks[-1].cost(slow):
                    blocks[-2:] = [merged]
        self.rows = [block.queries for block in blocks]
        # Keys are padded with a slot that no query may see, since matrix units are quickest on multiples of 32.
        padded = [np.pad(block.visible, (0, -len(block.visible) % 32), constant_values=-1) for block in blocks]
        self.visible = [torch.from_numpy(visible.clip(0)).to(device) for visible in padded]
        self.masks = []  # each covers a block's last keys, from the first that some query may not see
        for block, visible in zip(blocks, padded, strict=True):
            allowed = block.allowed(visible)
            if window:
                allowed &= (
                    tree.positions[block.pieces[0].start : block.pieces[-1].stop, None] - tree.positions[visible]
                    < window
                )
            first = allowed.all(0).argmin() // 32 * 32
            self.masks.append(additive_mask(torch.from_numpy(allowed[:, None, first:]).to(device), dtype))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        if scoring.ordinary:
            return _BlockAttention.apply(query, key, value, self, scoring.scale)
        key, value, outputs = key.transpose(0, 1), value.transpose(0, 1), []
        for q, visible, mask in zip(self.grouped(query, len(key)), self.visible, self.masks, strict=True):
            scores = scoring.capped(q.float() * scoring.scale @ key.index_select(1, visible).float().mT)
            scores = scores.unflatten(1, (len(mask), -1)) + pad(mask, (len(visible) - mask.shape[-1], 0))
            outputs.append(scoring.weights(scores).flatten(1, 2).to(q.dtype) @ value.index_select(1, visible))
        return self.ungrouped(outputs)

    def grouped(self, states: Tensor, key_heads: int) -> list[Tensor]:
        """[tokens, heads, size] as each block's [key heads, tokens x the heads that share one, size]."""
        return [part.unflatten(1, (key_heads, -1)).transpose(0, 1).flatten(1, 2) for part in states.split(self.rows)]

    def ungrouped(self, parts: list[Tensor]) -> Tensor:
        pairs = zip(parts, self.rows, strict=True)
        return torch.cat([part.unflatten(1, (rows, -1)).transpose(0, 1) for part, rows in pairs]).flatten(1, 2)


def attention_weights(
    scores: Callable[[Tensor], Tensor], query: Tensor, scale: float, in_place: bool = False
) -> tuple[Tensor, Tensor | int]:
    """The softmax of `scores(scale * query)` in the query's dtype, as a fraction: it is quicker to divide the output.

    While the scores that count are small, no maximum need be taken off. A CPU is twice as fast in bfloat16, and then
    rounds them about as much as the queries and keys were rounded already. Large ones, such as biases make, need
    float32's softmax.
    """
    if query.is_cpu and (most := _MOST_TOTAL.get(query.dtype)):
        # exp2 takes half of exp's time, but its factor would round a bfloat16 query.
        power, factor = (torch.exp2, math.log2(math.e)) if query.dtype == torch.float32 else (torch.exp, 1)
        found = scores(query * (scale * factor))
        found = power(found, out=found if in_place else None)
        totals = found.sum(-1, keepdim=True)
        lowest, highest = totals.aminmax()
        if lowest.item() > 1 / most and highest.item() < most:
            return found, totals
    return scores(query.float() * scale).softmax(-1).to(query.dtype), 1


def _weights(q: Tensor, k: Tensor, mask: Tensor, scale: float) -> tuple[Tensor, Tensor | int]:
    def scores(scaled: Tensor) -> Tensor:
        found = torch.bmm(scaled, k.to(scaled.dtype).mT)
        found.unflatten(1, (len(mask), -1))[..., -mask.shape[-1] :].add_(mask)
        return found

    return attention_weights(scores, q, scale, in_place=True)


class _BlockAttention(torch.autograd.Function):
    """On a CPU, torch's own attention takes nearly twice as long as these products, and its backward pass more."""

    KEPT_KEYS = 512  # wider blocks' weights are computed again, so that memory grows in line with a chain's length

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: _Blocked, scale: float) -> Tensor:
        key, value = key.transpose(0, 1).contiguous(), value.transpose(0, 1).contiguous()
        queries, kept, outputs = blocks.grouped(query, len(key)), [], []
        for q, visible, mask in zip(queries, blocks.visible, blocks.masks, strict=True):
            weights, totals = _weights(q, key.index_select(1, visible), mask, scale)
            outputs.append((weights @ value.index_select(1, visible)).div_(totals))
            keep = any(ctx.needs_input_grad) and len(visible) <= _BlockAttention.KEPT_KEYS
            kept.append(weights.div_(totals) if keep else None)
        ctx.blocks, ctx.scale = blocks, scale
        ctx.save_for_backward(key, value, *queries, *kept)
        return blocks.ungrouped(outputs)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (key, value, *saved), blocks, scale = ctx.saved_tensors, ctx.blocks, ctx.scale
        queries, kept = saved[: len(blocks.rows)], saved[len(blocks.rows) :]
        d_queries, (d_key, d_value) = [], key.new_zeros(2, *key.shape, dtype=torch.float32)
        d_outputs = blocks.grouped(d_output, len(key))
        for q, weights, d_out, visible, mask in zip(
            queries, kept, d_outputs, blocks.visible, blocks.masks, strict=True
        ):
            k, v = key.index_select(1, visible), value.index_select(1, visible)
            weights = Tensor.div_(*_weights(q, k, mask, scale)) if weights is None else weights
            d_scores = torch._softmax_backward_data(d_out @ v.mT.contiguous(), weights, -1, q.dtype)
            d_queries.append(d_scores @ k)
            d_key.index_add_(1, visible, (d_scores.mT @ q).float(), alpha=scale)
            d_value.index_add_(1, visible, (weights.mT @ d_out).float())
        d_key, d_value = (gradient.to(key.dtype).transpose(0, 1) for gradient in (d_key, d_value))
        return blocks.ungrouped(d_queries).mul_(scale), d_key, d_value, None, None
