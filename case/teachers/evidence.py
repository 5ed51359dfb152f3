"""The teacher with no model: chains from the data's own rationales, counterfactuals and facts."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

lazy import numpy as np

from case.data import Dataset
from case.free_form import NUMBER, Value, last_number
from case.prompts import Prompts, stem
from case.records import Argument, Outcomes, Question, Target, digest
from case.teachers.rules import Targets, check_chain, paired, sentences
from case.verdicts import split_verdict

NO_EVIDENCE = "no evidence"

# A sentence about "option B" or "this" means nothing beside another question.
_LEANS_ON_ITS_QUESTION = re.compile(
    r"\b[B-E]\b|\bA[.):]|(?i:\b(?:options?|answers?|choices?|question)\b|^(?:so|thus|therefore|this|these|it|they)\b)"
)


class Evidence:
    def __init__(self, dataset: Dataset, prompts: Prompts) -> None:
        self.dataset, self.prompts, self.wording = dataset, prompts, prompts.words()["teacher"]["evidence"]
        self.settings = {"teacher": "evidence", "wording": digest(self.wording)}
        self.settings |= {"cue": prompts.own["cue"]} if "cue" in prompts.own else {}
        self.versions: set[tuple[str, str]] = set()

    def argue(self, targets: Targets, cache_dir: Path, check: bool = False) -> Outcomes:
        return {question: self._chains(question, its) for question, its in targets.items()}

    def _chains(self, question: Question, targets: tuple[Target, ...]) -> Argument | str:
        if question.counterfactual and targets[0] != question.gold:  # the row's own, for whatever option
            own, second = (
                _own_counterfactual(self.prompts.with_our_cue(question.counterfactual), question),
                question.second_counterfactual,
            )
            return paired([own, second] if second and targets[1:] else [own])
        return paired([self._chain(question, target) for target in targets])

    def _chain(self, question: Question, target: Target) -> Argument | str:
        rationale = self.prompts.with_our_cue(question.rationale)
        if target == question.gold:
            return (
                check_chain(rationale, question, target)
                if rationale
                else self._template(question.fact, question, target)
            )
        if isinstance(target, str):
            return _slip(self._chain(question, question.gold), question, target)
        if question.yes_no:  # no fact is closer to "No" than to "Yes"
            return NO_EVIDENCE
        return self._template(self._index.closest(question, target), question, target)

    def _template(self, fact: str, question: Question, target: Target) -> Argument | str:
        text = self.wording.format(fact=fact.strip().rstrip(". "), option=question.text(target).rstrip(". "))
        return Argument(text, target) if fact else NO_EVIDENCE

    @cached_property
    def _index(self) -> _Index:
        train = self.dataset.split("train", whole=True) if self.dataset.has("train") else []
        return _Index(fact for question in train for fact in _facts(question))


def _slip(right: Argument | str, question: Question, target: str) -> Argument | str:
    """A free-form question's own chain, with the wrong answer for its result: at each mention in the last two
    sentences, or only at the last if the question has that value too."""
    if isinstance(right, str):
        return right
    text, gold = right.text, str(question.gold)
    mention = NUMBER if NUMBER.fullmatch(gold) else re.compile(rf"(?<!\w){re.escape(gold)}(?!\w)", re.IGNORECASE)
    start = text.rfind(sentences(text)[-2:][0], 0, len(text) - len(sentences(text)[-1])) if sentences(text)[1:] else 0
    found = [one for one in mention.finditer(text, max(0, start)) if Value(gold) == one[0]]
    for one in reversed(found[-1:] if Value(gold) in mention.findall(stem(question)) else found):
        text = text[: one.start()] + target + text[one.end() :]
    return Argument(text, target) if found else "the chain does not end on its answer"


def _own_counterfactual(text: str, question: Question) -> Argument | str:
    """A row's own counterfactual brings its own target."""
    target = question.counterfactual_answer
    if target is None:
        target = split_verdict(text, question)[1]
    if target is None and question.numeric:
        target = last_number(text) or None
    if target is None and len(question.options) == 2:
        target = question.wrong_options[0]
    if target is None:
        return "no counterfactual_answer"
    if target == question.gold:
        return "reaches the gold answer"
    return check_chain(text, question, target)


def _facts(question: Question) -> list[str]:
    """A row's fact or, failing that, the sentences of its rationale that can stand alone."""
    if question.fact:
        return [question.fact]
    plain = (sentence.replace("**", "").strip(" *-") for sentence in sentences(question.rationale))
    return [text for text in plain if text.endswith(".") and " " in text and not _LEANS_ON_ITS_QUESTION.search(text)]


def _words(text: str) -> tuple[str, ...]:
    return tuple(sorted({word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())}))


class _Index:
    """An inverted index of facts, ranked by the cosine of their words, with rare words weighted up."""

    def __init__(self, facts: Iterable[str]) -> None:
        by_words = {_words(fact): fact for fact in sorted(set(facts))}  # sorted, so that ties ignore the rows' order
        self.facts = list(by_words.values())
        self.numbers = {words: number for number, words in enumerate(by_words)}
        holders = defaultdict(list)
        for words, number in self.numbers.items():
            for word in words:
                holders[word].append(number)
        weight = {word: math.log(1 + len(self.facts) / len(numbers)) ** 2 for word, numbers in holders.items()}
        norms = np.sqrt([sum(weight[word] for word in words) for words in by_words])
        self.postings = {word: (np.array(numbers), weight[word] / norms[numbers]) for word, numbers in holders.items()}

    def closest(self, question: Question, target: int) -> str:
        """The fact nearest to an option or, if none shares a word with it, to the question. Never the row's own."""
        own = {self.numbers[words] for words in map(_words, _facts(question)) if words in self.numbers}
        if len(own) == len(self.facts):
            return ""
        for text in (question.options[target], question.question):
            scores = np.zeros(len(self.facts))
            for word in _words(text):
                if word in self.postings:
                    numbers, weights = self.postings[word]
                    scores[numbers] += weights
            scores[list(own)] = -1
            best = int(scores.argmax())
            if scores[best] > 0:
                break
        return self.facts[best]
