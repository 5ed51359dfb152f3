"""The selective loss of one optimiser step."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from case.model.engine import Engine
from case.model.processes import World
from case.training.likelihood import Batch, summed_nlls


def token_weights(supervised: Counter[str], reduction: str) -> dict[str, float]:
    """The weight of one supervised token of each set, given how many such tokens each set has in the whole step."""
    return {kind: 1 / (count if reduction == "term" else supervised.total()) for kind, count in supervised.items()}


@dataclass(frozen=True)
class Step:
    loss: float
    by_set: dict[str, float]  # the mean negative log-likelihood of each set's supervised tokens


def backpropagate(engine: Engine, questions: Batch, reduction: str, world: World) -> Step:
    """Set the trained weights' `grad`. The weights come from the whole step, so no split of it changes the result."""
    examples = [example for examples in questions for example in examples]
    supervised = Counter(example.kind for example in examples for _ in example.targets)
    weights = token_weights(supervised, reduction)
    nlls = summed_nlls(engine, questions, world, [weights[example.kind] for example in examples])
    sums: defaultdict[str, float] = defaultdict(float)
    for example, nll in zip(examples, nlls, strict=True):
        sums[example.kind] += nll
    return Step(sum(weights[k] * sums[k] for k in sums), {k: sums[k] / supervised[k] for k in sums})
