"""How far back each layer of a model attends, as its config says. A mask of ours replaces the model's own."""

from typing import Any

from torch import Tensor

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"


def layer_kinds(config: Any) -> list[str]:
    only = SLIDING if getattr(config, "sliding_window", None) else FULL
    return list(getattr(config, "layer_types", None) or [only] * getattr(config, "num_hidden_layers", 1))


def within_reach(config: Any, kind: str, positions: Tensor) -> Tensor:
    """[query, key]. Positions count, not places in the sequence, so a copy is as far away as what it copies."""
    queries, keys = positions[:, None], positions[None]
    if kind == SLIDING:
        return queries - keys < config.sliding_window
    if kind == CHUNKED:
        return queries // config.attention_chunk_size == keys // config.attention_chunk_size
    return queries.new_ones(len(positions), len(positions), dtype=bool)  # type: ignore[call-overload]


def rope_follows_length(config: Any) -> bool:
    """Under LongRoPE a token's state depends on how long the whole input is, so inputs can share nothing."""
    return "longrope" in str(getattr(config, "rope_parameters", ""))
