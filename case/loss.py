"""The selective loss of one optimiser step."""

from collections import Counter
from collections.abc import Sequence

lazy from torch import Tensor

from case.records import Example


def selective_loss(nll: Tensor, examples: Sequence[Example], reduction: str) -> Tensor:
    """`nll` has each example's negative log-likelihood, summed over its supervised tokens.

    token: the mean over all supervised tokens.    term: the sum over the sets of each set's mean.
    """
    supervised = Counter(example.kind for example in examples for _ in example.targets)
    if reduction == "token":
        return nll.sum() / supervised.total()
    return (nll / nll.new_tensor([supervised[example.kind] for example in examples])).sum()
