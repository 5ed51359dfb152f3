"""The selective loss of one optimiser step, and its gradient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from case.model.engine import Engine
from case.model.passes import in_passes
from case.model.processes import World
from case.training.mixture import Example

_LOGITS_AT_ONCE = {"cpu": 2**23, "cuda": 2**26}


def token_weights(supervised: Counter[str], reduction: str) -> dict[str, float]:
    """The weight of one supervised token of each set, given how many such tokens each set has in the whole step."""
    return {kind: 1 / (count if reduction == "term" else supervised.total()) for kind, count in supervised.items()}


@dataclass(frozen=True)
class Step:
    loss: float
    by_set: dict[str, float]  # the mean negative log-likelihood of each set's supervised tokens


def backpropagate(engine: Engine, questions: Sequence[Sequence[Example]], reduction: str, world: World) -> Step:
    """Set the trained weights' `grad`. The weights come from the whole step, so no split of it changes the result."""
    supervised: Counter[str] = Counter()
    for example in (example for examples in questions for example in examples):
        supervised[example.kind] += len(example.targets)
    kinds, weights = list(supervised), token_weights(supervised, reduction)
    trained = [weight for weight in engine.net.parameters() if weight.requires_grad]

    def one_pass(examples: list[Example]) -> Tensor:
        """The gradient and then each set's summed NLL, as one vector: a pass that fails half-way leaves no trace."""
        reads = [range(example.supervised_from - 1, len(example.tokens) - 1) for example in examples]
        states = engine.states([example.branch for example in examples], reads)
        targets = engine.tensor([token for example in examples for token in example.targets])
        kind = engine.tensor([kinds.index(example.kind) for example in examples for _ in example.targets])
        nll, d_states = _nll(engine, states.detach(), targets, engine.tensor([weights[k] for k in kinds])[kind])
        gradients = torch.autograd.grad(states, trained, d_states)
        return torch.cat([*(g.flatten() for g in gradients), nll.new_zeros(len(kinds)).index_add_(0, kind, nll)])

    sizes = [weight.numel() for weight in trained]
    total = torch.zeros(sum(sizes) + len(kinds), device=engine.device)
    longest_first = sorted(questions, key=lambda examples: -sum(len(example.tokens) for example in examples))
    for part in in_passes(engine, world.share(longest_first), one_pass):  # in that order, shares come out even
        total += part
    *gradients, sums = world.add_up(total).split([*sizes, len(kinds)])
    for weight, gradient in zip(trained, gradients, strict=True):
        weight.grad = gradient.view_as(weight)
    nlls = dict(zip(kinds, sums.tolist(), strict=True))
    return Step(sum(weights[k] * nlls[k] for k in kinds), {k: nlls[k] / supervised[k] for k in kinds})


def _nll(engine: Engine, states: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's NLL, and their weighted sum's gradient at `states`. Logits exist for a few rows at a time."""
    rows = max(1, _LOGITS_AT_ONCE[engine.device.type] // engine.config.vocab_size)
    nlls, gradients = [], []
    for part, target, weight in zip(states.split(rows), targets.split(rows), weights.split(rows), strict=True):
        nll = cross_entropy(engine.head(part.requires_grad_()).float(), target, reduction="none")
        gradients += torch.autograd.grad(nll, part, weight)
        nlls.append(nll.detach())
    return torch.cat(nlls), torch.cat(gradients)
