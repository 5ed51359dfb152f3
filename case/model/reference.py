"""The flat computation: one whole sequence at a time through plain transformers. The tree must agree with it."""

from typing import Any

import torch
from torch import Tensor

from case.model.attention import additive_mask
from case.model.tree import Branch


def flat_mask(branch: Branch, length: int) -> Tensor:
    """[query, key]: whether attention is allowed."""
    allowed = torch.ones(length, length, dtype=torch.bool).tril()
    allowed[branch.cue_start :, list(branch.hidden)] = False
    return allowed


def flat_logits(net: Any, branch: Branch) -> Tensor:
    """[position, vocabulary], from the model that `Engine.plain` yields."""
    mask = additive_mask(flat_mask(branch, len(branch.tokens)), net.get_input_embeddings().weight.dtype)
    tokens = torch.tensor([branch.tokens], device=net.device)
    return net(input_ids=tokens, attention_mask=mask[None, None].to(net.device), use_cache=False).logits[0].float()
