"""The attention hook. A forward pass names its own attention as an argument, so checkpointing replays it exactly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from case.model.tree import Segment, Tree

HOOK = "case_tree"

# (layer, query, key, value, scale) -> output; every tensor is [tokens, heads, head size]
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
KeysValues = list[tuple[Tensor, Tensor]]  # one pair for each layer


def _hook(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return attend(module.layer_idx, query, key, value, scaling)[None], None


AttentionInterface.register(HOOK, _hook)


def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cuda" and dtype == torch.bfloat16 and torch.cuda.get_device_capability(device) >= (8, 0)


def flash(
    query: Tensor, key: Tensor, value: Tensor, bounds: tuple[Tensor, Tensor, int, int], causal: bool, **options: Any
) -> tuple[Tensor, Tensor]:
    """Flash attention over ragged sequences: (output, log-sum-exp). `bounds` is their offsets and longest lengths."""
    # torch.nn.attention.varlen wraps this operator, but in torch 2.11 lacks grouped heads and `seqused_k`.
    return torch.ops.aten._flash_attention_forward(query, key, value, *bounds, 0.0, causal, False, **options)[:2]


class TreeAttention:
    """Each segment attends to the slots that it can see, and to nothing else."""

    def __init__(self, tree: Tree, cache: KeysValues, device: torch.device, dtype: torch.dtype) -> None:
        self.cache = cache
        self.kernel = _Fused(tree, device) if has_flash(device, dtype) else _Blocked(tree, device, dtype)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if self.cache:
            key, value = torch.cat([self.cache[layer][0], key]), torch.cat([self.cache[layer][1], value])
        return self.kernel(query, key, value, scale)


class _Fused:
    """One kernel for the whole tree, with no mask: each segment is a causal sequence over its own gathered keys."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        queries = [segment.stop - segment.start for segment in tree.segments]
        keys = [len(segment.visible) for segment in tree.segments]
        offsets = torch.tensor([[0, *accumulate(queries)], [0, *accumulate(keys)]], dtype=torch.int32, device=device)
        self.bounds = (offsets[0], offsets[1], max(queries), max(keys))
        self.visible = torch.from_numpy(np.concatenate([segment.visible for segment in tree.segments])).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = key.index_select(0, self.visible), value.index_select(0, self.visible)
        return flash(query, key, value, self.bounds, causal=True, scale=scale)[0]


@dataclass
class _Block:
    """Neighbouring pieces of segments that go through attention together, over all the slots that any of them sees."""

    visible: np.ndarray
    pieces: list[Segment] = field(default_factory=list)

    MOST_QUERIES = 128

    @property
    def queries(self) -> int:
        return self.pieces[-1].stop - self.pieces[0].start

    @property
    def cost(self) -> int:
        """In query-key pairs. Gathering a key costs about as much as 32 of them, and a call as much as 4,000."""
        return (self.queries + 32) * len(self.visible) + 4000

    def allowed(self) -> np.ndarray:
        return np.concatenate(
            [
                np.isin(self.visible, piece.visible) & (self.visible <= np.arange(piece.start, piece.stop)[:, None])
                for piece in self.pieces
            ]
        )


def _pieces(segment: Segment) -> Iterator[Segment]:
    for start in range(segment.start, segment.stop, _Block.MOST_QUERIES):
        stop = min(start + _Block.MOST_QUERIES, segment.stop)
        yield Segment(start, stop, segment.visible[: len(segment.visible) - (segment.stop - stop)])


class _Blocked:
    """For any device and dtype: a small additive mask for each block."""

    def __init__(self, tree: Tree, device: torch.device, dtype: torch.dtype) -> None:
        blocks: list[_Block] = []
        for piece in (piece for segment in tree.segments for piece in _pieces(segment)):
            blocks.append(_Block(piece.visible, [piece]))
            if len(blocks) > 1:
                merged = _Block(np.union1d(blocks[-2].visible, piece.visible), [*blocks[-2].pieces, piece])
                if merged.cost <= blocks[-2].cost + blocks[-1].cost:
                    blocks[-2:] = [merged]
        self.blocks = [
            (
                slice(block.pieces[0].start - tree.cached, block.pieces[-1].stop - tree.cached),
                torch.from_numpy(block.visible).to(device),
                additive_mask(torch.from_numpy(block.allowed()).to(device), dtype),
            )
            for block in blocks
        ]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return _BlockAttention.apply(query, key, value, self.blocks, scale)


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, torch.finfo(dtype).min)


class _BlockAttention(torch.autograd.Function):
    """Autograd would keep every block's gathered keys, and on a CPU its bfloat16 backward pass is slow."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list, scale: float) -> Tensor:
        ctx.blocks, ctx.scale = blocks, scale
        ctx.save_for_backward(query, key, value)
        outputs = []
        for rows, visible, mask in blocks:
            inputs = (query[rows], key.index_select(0, visible), value.index_select(0, visible))
            q, k, v = (states.transpose(0, 1)[None] for states in inputs)
            outputs.append(scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)[0].transpose(0, 1))
        return torch.cat(outputs)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, d_output = (states.transpose(0, 1) for states in (*ctx.saved_tensors, d_output))
        (heads, _, size), key_heads = query.shape, len(key)
        d_query = torch.empty_like(query)
        d_key, d_value = (torch.zeros_like(states, dtype=torch.float32) for states in (key, value))
        for rows, visible, mask in ctx.blocks:
            # [key heads, queries of all the heads that share one, head size]
            q, d_out = (states[:, rows].reshape(key_heads, -1, size) for states in (query, d_output))
            k, v = key.index_select(1, visible), value.index_select(1, visible)
            scores = (q.float() * ctx.scale) @ k.float().mT  # bfloat16 is too coarse for an exponent
            scores.view(heads, -1, len(visible)).add_(mask.float())
            weights = scores.softmax(-1).to(q.dtype)
            d_scores = torch._softmax_backward_data(d_out @ v.mT, weights, -1, q.dtype)
            d_query[:, rows] = (d_scores @ k).view(heads, -1, size)
            d_key.transpose(0, 1).index_add_(0, visible, (d_scores.mT @ q).transpose(0, 1).float())
            d_value.transpose(0, 1).index_add_(0, visible, (weights.mT @ d_out).transpose(0, 1).float())
        gradients = (d_query.mul_(ctx.scale), d_key.mul_(ctx.scale), d_value)
        return *(gradient.to(query.dtype).transpose(0, 1) for gradient in gradients), None, None
