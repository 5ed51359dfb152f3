"""From any loss of the examples' negative log-likelihoods to the weights' gradient."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from case.engines.contract import Engine
from case.model.processes import World
from case.records import Example
from case.training.likelihood import Batch, summed_nlls

type Loss = Callable[[Tensor, Sequence[Example]], Tensor]


def value_and_slope(loss: Loss, nlls: Sequence[float], examples: Sequence[Example]) -> tuple[float, list[float]]:
    """The slope is how much each example's NLL weighs in the loss."""
    given = torch.tensor(nlls, dtype=torch.float32, requires_grad=True)
    value = loss(given, examples)
    return value.item(), torch.autograd.grad(value, given)[0].tolist()


def mean_by_set(nlls: Sequence[float], examples: Sequence[Example]) -> dict[str, float]:
    """The mean NLL of each set's supervised tokens."""
    tokens = Counter(example.kind for example in examples for _ in example.targets)
    return {
        kind: sum(n for n, e in zip(nlls, examples, strict=True) if e.kind == kind) / tokens[kind] for kind in tokens
    }


@dataclass
class Backpropagation:
    """The slope comes from the whole step, so no split of it into passes changes the result."""

    engine: Engine
    loss: Loss
    world: World
    linear: bool = True  # as far as has been seen. If so, the slope is known beforehand, and one pass is enough

    def __call__(self, questions: Batch) -> dict[str, float]:
        """Set the trained weights' `grad`, and return the loss and each set's part."""
        examples = [example for examples in questions for example in examples]
        guess = [0.0] * len(examples) if self.linear else summed_nlls(self.engine, questions, self.world)
        _, assumed = value_and_slope(self.loss, guess, examples)
        nlls = self._backward(questions, assumed)
        value, slope = value_and_slope(self.loss, nlls, examples)
        if self.linear and slope != assumed:
            self.linear = False
            return self(questions)
        return {"loss": value, **mean_by_set(nlls, examples)}

    def _backward(self, questions: Batch, slope: Sequence[float]) -> list[float]:
        """In float16 small gradients would round to 0, so the loss is scaled up as far as nothing overflows."""
        if self.engine.dtype != torch.float16:
            return summed_nlls(self.engine, questions, self.world, slope)
        for scale in (1024, 64, 4, 0.25):
            nlls = summed_nlls(self.engine, questions, self.world, [scale * one for one in slope])
            gradients = [weight.grad.div_(scale) for weight in self.engine.net.parameters() if weight.requires_grad]
            if torch.nn.utils.get_total_norm(gradients).isfinite():
                break
        return nlls
