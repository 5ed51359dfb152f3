"""A reimplementation of the FRODO baseline (Paul et al. 2024): one adapter writes the chain, and another answers."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from case.model.encoding import Encoder
from case.model.engine import Engine
from case.model.processes import World
from case.records import Argument, Question
from case.training.likelihood import Batch, summed_nlls
from case.training.loss import Step
from case.training.mixture import Example, answer_only

BETA, MARGIN = 0.1, 1.0

Nlls = Mapping[str, Tensor]  # one question's, by kind of example
Loss = Callable[[str, Nlls], Tensor]  # of the question with that id


def writer_examples(encoder: Encoder, question: Question, standard: Argument, other: Argument) -> list[Example]:
    prompt = encoder.prompt(question)
    return [
        Example(question.id, kind, encoder.to_cue(prompt, encoder.text(chain.text)).tokens, len(prompt.tokens))
        for kind, chain in (("standard", standard), ("counterfactual", other))
    ]


def writer_loss(engine: Engine, questions: Batch, world: World) -> Loss:
    """DPO, which prefers the standard chain. Its reference is the model as it is now."""
    examples = [(example.id, example.kind) for examples in questions for example in examples]
    reference = dict(zip(examples, summed_nlls(engine, questions, world), strict=True))

    def loss(id: str, nll: Nlls) -> Tensor:
        gain = {kind: reference[id, kind] - nll[kind] for kind in nll}
        return -logsigmoid(BETA * (gain["standard"] - gain["counterfactual"]))

    return loss


def answerer_examples(encoder: Encoder, question: Question, standard: Argument, other: Argument) -> list[Example]:
    return [
        answer_only(encoder, "standard", question, standard),
        answer_only(encoder, "counterfactual", question, other),
        answer_only(encoder, "gold_after_counterfactual", question, replace(other, target=standard.target)),
    ]


def answerer_loss(_: str, nll: Nlls) -> Tensor:
    """The hinge is 0 once gold's log-probability is MARGIN higher after the chain than after the counterfactual."""
    hinge = (MARGIN + nll["standard"] - nll["gold_after_counterfactual"]).relu()
    return nll["standard"] + nll["counterfactual"] + hinge


def backpropagate(engine: Engine, questions: Batch, loss: Loss, world: World) -> Step:
    """Set `grad` for the questions' mean loss. A first pass finds how much each example's NLL weighs in it."""
    nlls = torch.tensor(summed_nlls(engine, questions, world), requires_grad=True)
    each = iter(nlls)
    losses = [loss(examples[0].id, {example.kind: next(each) for example in examples}) for examples in questions]
    mean = torch.stack(losses).mean()
    summed_nlls(engine, questions, world, torch.autograd.grad(mean, nlls)[0].tolist())
    return Step(mean.item(), {})
