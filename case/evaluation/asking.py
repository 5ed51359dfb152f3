"""Asking a trained model your own questions, through the code that CASE_test.py uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from case.config import AnsweringConfig, ModelConfig
from case.evaluation.answering import Answerer
from case.evaluation.chains import Chain
from case.evaluation.driver import Driver
from case.evaluation.requests import Asker, Steps
from case.mask import SCOPES, Mask
from case.prompts import NO_HINT
from case.records import LETTERS, CaseError, Question, check_text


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
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
        engine: Literal["auto", "tree", "flat"] = "auto",
        thinking: bool = False,
        use_few_shot: bool = False,
        max_new_tokens: int | None = None,
        batch_size: int | None = None,
        mask_scope: str = SCOPES[0],
        mask_ratio: float | None = None,
    ) -> None:
        if any(count is not None and count < 1 for count in (max_new_tokens, batch_size)):
            raise CaseError("max_new_tokens and batch_size must be above 0.")
        if engine not in ("auto", "tree", "flat"):
            raise CaseError("The engine is auto, tree or flat.")
        self._few_shot, self._mask = use_few_shot, Mask(mask_scope, mask_ratio)
        self._model = Answerer(
            ModelConfig(model_path=str(model_path), use_4bit=use_4bit, dtype=dtype, thinking=thinking, engine=engine),
            AnsweringConfig(max_new_tokens=max_new_tokens, batch_size=batch_size),
            None if adapter_path is None else Path(adapter_path),
        )
        self.engine = self._model.engine.name

    def ask(self, questions: Sequence[Question], *, mask: bool = True) -> list[Answer]:
        """Write a chain for each question, and answer after it."""
        return self._run(questions, [None] * len(questions), mask)

    def score(self, questions: Sequence[Question], chains: Sequence[str], *, mask: bool = True) -> list[Answer]:
        """Answer each question after the chain given for it, which is read exactly as it is."""
        if isinstance(chains, str) or len(chains) != len(questions):
            raise CaseError("Give a list with one chain for each question.")
        return self._run(questions, chains, mask)

    def _run(self, questions: Sequence[Question], chains: Sequence[str | None], mask: bool) -> list[Answer]:
        model, jobs = self._model, []
        for index, (question, text) in enumerate(zip(questions, chains, strict=True)):
            if isinstance(question.options, str) or not 2 <= len(question.options) <= len(LETTERS):
                raise CaseError(f"questions[{index}] needs 2 to {len(LETTERS)} options.")
            try:
                check_text(question.context, question.question, *question.options, text or "")
            except CaseError as error:
                raise CaseError(f"questions[{index}]: {error}") from None
            chain = None if text is None else Chain(model.encoder.text(text), text)
            question = replace(question, options=tuple(question.options))
            ask = Asker(model.encoder, question, self._few_shot, mask=self._mask if mask else None)
            length = len(chain.tokens) if chain else model.max_new_tokens
            if ask.reserved + length > model.checkpoint.context:
                raise CaseError(f"questions[{index}] and a chain of {length} tokens do not fit the model's context.")
            jobs.append(_answer(ask, chain))
        return Driver(model, model).run(jobs)


def _answer(ask: Asker, given: Chain | None) -> Steps[Answer]:
    (chain,) = [given] if given else (yield from ask.write([NO_HINT]))
    (choice,) = yield [ask.read("original", chain.tokens)]
    y, probabilities = choice.answer, tuple(map(math.exp, choice.logprobs))
    return Answer(chain.text, LETTERS[y], ask.question.options[y], probabilities, chain.truncated)
