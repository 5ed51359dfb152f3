"""From the last hidden states to logits, which some models scale or cap around their output layer."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class _States(tuple):
    """A decoder's output that has nothing but its states."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None


class _Through(nn.Module):
    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> _States:
        return _States([inputs_embeds])


@torch.no_grad()
def logits_of(net: Any) -> Callable[[Tensor], Tensor]:
    """The model's own forward pass around a decoder that does nothing, or just the output layer where that is equal."""
    shell, head = copy.copy(net), net.get_output_embeddings()
    shell._modules = {**net._modules, net.base_model_prefix: _Through()}

    def whole(states: Tensor) -> Tensor:
        return shell(inputs_embeds=states[None]).logits[0]

    weight = net.get_input_embeddings().weight
    large = 100 * torch.linspace(-1, 1, head.weight.shape[1], device=weight.device).sin().to(weight.dtype)[None]
    return head if whole(large).equal(head(large)) else whole
