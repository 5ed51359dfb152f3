"""Asking a trained model your own questions, through the code that CASE_test.py uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from case.evaluation.answering import Subject
from case.evaluation.chains import Chain
from case.evaluation.probes import UNMASKED, Trial, View
from case.model.encoding import Mask
from case.records import LETTERS, MASK_SCOPES, CaseError, Question


@dataclass(frozen=True)
class Answer:
    chain: str
    letter: str
    option: str
    probabilities: tuple[float, ...]  # one for each option; they add up to 1
    truncated: bool  # the chain hit the token limit


class Model:
    """A model and its adapter. The arguments mean what CASE_test.py's flags do."""

    def __init__(
        self,
        model_path: str | Path,
        adapter_path: str | Path | None = None,
        *,
        use_4bit: bool = False,
        dtype: Literal["auto", "float32", "bfloat16"] = "auto",
        thinking: bool = False,
        use_few_shot: bool = False,
        max_new_tokens: int | None = None,
        batch_size: int | None = None,
        mask_scope: str = MASK_SCOPES[0],
        mask_ratio: float | None = None,
    ) -> None:
        if any(count is not None and count < 1 for count in (max_new_tokens, batch_size)):
            raise CaseError("max_new_tokens and batch_size must be above 0.")
        self._few_shot, self._masked = use_few_shot, View("masked", Mask(mask_scope, mask_ratio))
        adapter = None if adapter_path is None else Path(adapter_path)
        self._subject = Subject(str(model_path), adapter, thinking, max_new_tokens)
        self._answerer = self._subject.load(dtype, use_4bit, batch_size)

    def ask(self, questions: Sequence[Question], *, mask: bool = True) -> list[Answer]:
        """Write a chain for each question, and answer after it."""
        trials = self._trials(questions, [self._subject.max_new_tokens] * len(questions))
        written = dict(self._answerer.write([(trial.question, trial.prompt) for trial in trials]))
        return self._answer(trials, [written[index] for index in range(len(trials))], mask)

    def score(self, questions: Sequence[Question], chains: Sequence[str], *, mask: bool = True) -> list[Answer]:
        """Answer each question after the chain given for it, which is read exactly as it is."""
        if isinstance(chains, str) or len(chains) != len(questions):
            raise CaseError("Give a list with one chain for each question.")
        given = [Chain(self._subject.encoder.text(text), text) for text in chains]
        return self._answer(self._trials(questions, [len(chain.tokens) for chain in given]), given, mask)

    def _trials(self, questions: Sequence[Question], chain_lengths: Sequence[int]) -> list[Trial]:
        trials = []
        for index, (question, length) in enumerate(zip(questions, chain_lengths, strict=True)):
            if isinstance(question.options, str) or not 2 <= len(question.options) <= len(LETTERS):
                raise CaseError(f"questions[{index}] needs 2 to {len(LETTERS)} options.")
            trials.append(
                Trial(self._subject.encoder, replace(question, options=tuple(question.options)), self._few_shot)
            )
            if self._subject.room(trials[-1]) < length:
                raise CaseError(f"questions[{index}] and a chain of {length} tokens do not fit the model's context.")
        return trials

    def _answer(self, trials: Sequence[Trial], chains: Sequence[Chain], mask: bool) -> list[Answer]:
        view = self._masked if mask else UNMASKED
        probes = [[trial.probe("original", view, chain.tokens)] for trial, chain in zip(trials, chains, strict=True)]
        return [
            Answer(
                chain.text,
                LETTERS[choice.answer],
                trial.question.options[choice.answer],
                tuple(map(math.exp, choice.logprobs)),
                chain.truncated,
            )
            for trial, chain, (choice,) in zip(trials, chains, self._answerer.choose(probes), strict=True)
        ]
