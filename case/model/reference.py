"""The flat computation: one whole sequence at a time through plain transformers. The tree must agree with it."""

from typing import Any

import torch
from torch import Tensor

from case.model.attention import additive_mask
from case.model.tree import Branch


def flat_logits(net: Any, branch: Branch) -> Tensor:
    """[position, vocabulary], from the model that `Engine.plain` yields. Any copies stand just before the cue."""
    cue, copies = branch.cue_start, len(branch.reread)
    positions = [*range(cue), *branch.reread, *range(cue, len(branch.tokens))]
    allowed = torch.ones(len(positions), len(positions), dtype=torch.bool).tril()
    allowed[cue:, list(branch.hidden)] = False
    if copies:
        allowed[cue : cue + copies, branch.hidden[0] : cue] = False
    logits = net(
        input_ids=torch.tensor([[branch.tokens[at] for at in positions]], device=net.device),
        position_ids=torch.tensor([positions], device=net.device),
        attention_mask=additive_mask(allowed, net.get_input_embeddings().weight.dtype)[None, None].to(net.device),
        use_cache=False,
    ).logits[0]
    return torch.cat([logits[:cue], logits[cue + copies :]]).float()
