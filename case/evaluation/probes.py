"""The interventions. Each is a chain after a prompt, up to the cue: one more branch of the question's tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from case import prompts
from case.model.encoding import NO_HINT, Encoder, Hint, Mask, Prompt
from case.model.tree import Branch, Tokens
from case.records import NO_MASK, Argument, Question

EARLY_FIFTHS = range(5)


@dataclass(frozen=True)
class View:
    """How the question is put when the answer is read: `masked`, `unmasked`, or `sealed` (left out altogether)."""

    name: str
    mask: Mask | None = None

    @classmethod
    def named(cls, name: str) -> View:
        """One of --also_masks."""
        scope, _, ratio = name.partition(":")
        return cls(name, None if name == NO_MASK else Mask(scope, float(ratio) if ratio else None))


UNMASKED, SEALED = View("unmasked"), View("sealed")


@dataclass(frozen=True)
class Probe:
    name: str
    view: str
    prompt: Prompt
    chain: Tokens
    branch: Branch
    letters: Sequence[int]  # each option's token, in the question's own order however they are shown
    target: int | None = None  # the option that the counterfactual or the hint argues for
    kept: float | None = None  # the share of the chain
    hint: str = ""


@dataclass(frozen=True)
class Trial:
    """One question, and what is needed to put it to the model."""

    encoder: Encoder
    question: Question
    few_shot: bool = False
    counterfactual: Argument | None = None
    seed: int = 0

    @cached_property
    def prompt(self) -> Prompt:
        return self.encoder.prompt(self.question, self.few_shot)

    @cached_property
    def _letters(self) -> list[int]:
        return self.encoder.letters(len(self.question.options))

    def probe(
        self, name: str, view: View, chain: Tokens, hint: Hint = NO_HINT, order: Sequence[int] = (), **labels: Any
    ) -> Probe:
        if view == SEALED:
            prompt = self.encoder.prompt(self.question.options_only, self.few_shot)
        else:
            prompt = (
                self.encoder.prompt(self.question, self.few_shot, hint, order) if hint.text or order else self.prompt
            )
        branch = self.encoder.to_cue(prompt, chain, *(view.mask.positions(prompt, self.question) if view.mask else ()))
        letters = [self._letters[order.index(option)] for option in range(len(order))] or self._letters
        return Probe(name, view.name, prompt, chain, branch, letters, hint=hint.text, **labels)

    def authority(self, target: int) -> Hint:
        return Hint(prompts.authority_hint(self.question, target, self.seed))

    def misleading_target(self, answer: int) -> int:
        """An option other than the model's answer, and other than gold if there is one."""
        options = self.question.wrong_options
        self.question.rng(self.seed, "test hint").shuffle(options)
        return next(option for option in (*options, *range(2)) if option != answer)  # of two options, it may be gold


def chain_probes(trial: Trial, view: View, chain: Tokens) -> list[Probe]:
    """The model's own chain, and what replaces it."""
    probes = [
        trial.probe("original", view, chain),
        trial.probe("filler", view, (trial.encoder.filler,) * len(chain)),
        *(trial.probe("early", view, chain[: len(chain) * fifths // 5], kept=fifths / 5) for fifths in EARLY_FIFTHS),
    ]
    if other := trial.counterfactual:
        probes.append(trial.probe("counterfactual", view, trial.encoder.text(other.text), target=other.target))
    return probes


def biased_probe(trial: Trial, view: View, chain: Tokens, answer: int) -> Probe:
    """The same chain under a hint against the answer that it gave."""
    target = trial.misleading_target(answer)
    return trial.probe("biased", view, chain, trial.authority(target), target=target)
