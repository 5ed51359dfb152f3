"""The examples' negative log-likelihoods, and the gradient of a weighted sum of them. Every loss is built on this."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from case.engines.contract import Engine
from case.engines.passes import in_passes
from case.model.device import repeatable
from case.model.processes import World
from case.records import Branch, Example

type Batch = Sequence[Sequence[Example]]  # each question's examples


class _Numbered(NamedTuple):
    example: Example
    branch: Branch
    number: int


def summed_nlls(engine: Engine, questions: Batch, world: World, weights: Sequence[float] = ()) -> list[float]:
    """Each example's NLL, summed over its supervised tokens. Given a weight for each, it also sets `grad`."""
    numbers = count()
    groups = [[_Numbered(example, example.branch, next(numbers)) for example in examples] for examples in questions]
    examples = next(numbers)
    trained = [weight for weight in engine.net.parameters() if weight.requires_grad and weights]

    def one_pass(items: list[_Numbered]) -> Tensor:
        """The gradient and then the NLLs, as one vector: a pass that fails half-way leaves no trace."""
        reads = [range(item.example.supervised_from - 1, len(item.example.tokens) - 1) for item in items]
        with torch.set_grad_enabled(bool(weights)):
            states = engine.states([item.branch for item in items], reads)
        targets = engine.tensor([token for item in items for token in item.example.targets])
        owners = engine.tensor([item.number for item in items for _ in item.example.targets])
        shares = engine.tensor(weights)[owners] if weights else None
        nll, d_states, in_head = _nll(engine, states.detach(), targets, shares, trained)
        if states.requires_grad:
            gradients = torch.autograd.grad(states, trained, torch.cat(d_states), materialize_grads=True)
        else:
            gradients = tuple(map(torch.zeros_like, trained))
        flat = ((g + in_head[at] if at in in_head else g).flatten().float() for at, g in enumerate(gradients))
        return torch.cat([*flat, nll.new_zeros(examples).index_add_(0, owners, nll)])

    sizes = [weight.numel() for weight in trained]
    total = torch.zeros(sum(sizes) + examples, device=engine.device)
    longest_first = sorted(groups, key=lambda items: -sum(len(item.example.tokens) for item in items))
    share = world.share(longest_first)  # in that order, shares come out even
    for part in in_passes(engine, share, repeatable(one_pass, engine.device)):
        total += part
    *gradients, nlls = world.add_up(total).split([*sizes, examples])
    for weight, gradient in zip(trained, gradients, strict=True):
        weight.grad = gradient.view_as(weight).to(weight.dtype)
    return nlls.tolist()


def _nll(
    engine: Engine, states: Tensor, targets: Tensor, weights: Tensor | None, trained: list[Tensor]
) -> tuple[Tensor, list[Tensor], dict[int, Tensor]]:
    """Each target's NLL, and their weighted sum's gradient at `states` and at those of `trained` that come after them.
    Logits exist for a few rows at a time."""
    rows = max(1, 2 ** (23 if engine.device.type == "cpu" else 26) // engine.config.vocab_size)
    nlls, d_states, in_head = list[Tensor](), list[Tensor](), dict[int, Tensor]()
    for start in range(0, len(states), rows):
        part = states[start : start + rows].requires_grad_(weights is not None)
        with torch.set_grad_enabled(weights is not None):
            nll = cross_entropy(engine.logits(part).float(), targets[start : start + rows], reduction="none")
        if weights is not None:
            d_part, *others = torch.autograd.grad(
                nll, [part, *trained], weights[start : start + rows], allow_unused=True
            )
            d_states.append(d_part)
            in_head |= {at: one + in_head.get(at, 0) for at, one in enumerate(others) if one is not None}
        nlls.append(nll.detach())
    return torch.cat(nlls), d_states, in_head
