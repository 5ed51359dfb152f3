"""The splits of one set of questions, each read when it is first asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache

from case.data.free_form import with_distractors
from case.prompts import lettered
from case.records import LETTERS, CaseError, Question, digest


@dataclass(frozen=True)
class Part:
    """One split as its source has it: where it lies, in words, and how to read it."""

    origin: str
    read: Callable[[], list[Question]]
    size: int | None = None  # as published, where reading needs a network


class Dataset:
    def __init__(
        self, name: str, parts: Callable[[], Mapping[str, Part]], limit: int | None = None, skipped: Sequence[str] = ()
    ) -> None:
        self.name = name
        self._skipped = skipped  # it grows as parts are read
        self._reported = 0
        self._parts = cache(parts)
        self._limit = limit
        self._read: dict[Part, list[Question]] = {}
        self._chosen: dict[tuple[str, int | None], list[Question]] = {}

    @property
    def skipped(self) -> list[str]:
        """The place and cause of each row that was left out of the splits read so far."""
        return list(self._skipped)

    def has(self, split: str) -> bool:
        return self._part(split) is not None

    def split(self, split: str, limit: int | None = None, *, whole: bool = False) -> list[Question]:
        """The questions of "train", "validation" or "test", in order. `limit` replaces the limit; `whole` lifts it."""
        questions = self._questions(split, None if whole else limit or self._limit)
        self._report_skipped()
        return list(questions)

    def size(self, split: str) -> int:
        """How many questions `split` would give, found without a network."""
        part = self._part(split)
        if part and part.size:
            return min(part.size, self._limit or part.size)
        return len(self.split(split))

    def fingerprint(self, splits: Iterable[str]) -> str:
        """Covers the whole of each split, so that it is the same under any --limit."""
        with redirect_stdout(None):  # a split announces its size, which would read as if --limit were ignored
            rows = [q for split in splits if self.has(split) for q in self._questions(split, None)]
        self._report_skipped()
        evidence = ("split", "id", "fingerprint", "fact", "rationale", "counterfactual", "counterfactual_answer")
        return digest([[getattr(question, name) for name in evidence] for question in rows])

    def _part(self, split: str) -> Part | None:
        parts = self._parts()
        return parts.get(split) or (parts.get("validation") if split == "test" else None)

    def _report_skipped(self) -> None:
        if new := self._skipped[self._reported :]:
            print(f"{self.name}: left out {len(new)} bad row{'s' * (len(new) > 1)}:", *new, sep="\n  ")
        self._reported = len(self._skipped)

    def _questions(self, split: str, limit: int | None) -> list[Question]:
        if (split, limit) not in self._chosen:
            self._chosen[split, limit] = self._choose(split, limit)
        return self._chosen[split, limit]

    def _choose(self, split: str, limit: int | None) -> list[Question]:
        part = self._part(split)
        if part is None:
            present = "; ".join(f"{name} from {part.origin}" for name, part in self._parts().items())
            raise CaseError(
                f"{self.name} has no {split} split, only {present}. Use another split, or add {split} questions: "
                f"a file with '{split}' in its name in a folder, or rows marked {split} in a table's split column."
            )
        if part not in self._read:
            self._read[part] = with_distractors(part.read())
        every = self._read[part]
        if not every:
            raise CaseError(f"The {split} split of {self.name} is empty. Add questions to {part.origin}.")
        chosen = every if limit is None else _sample(every, limit)
        count = f"{len(chosen)} of {len(every)}" if len(chosen) < len(every) else len(every)
        note = "" if split in self._parts() else ", as there is no test split"
        print(f"{self.name}: {count} {split} questions from {part.origin}{note}")
        first = chosen[0]
        gold = f"gold: {LETTERS[first.answer]}" if isinstance(first.answer, int) else f"free-form gold: {first.answer}"
        texts = (first.context, first.question, *lettered(first.options), gold)
        parts = [" ".join(text.split()) for text in texts if text]
        parts = [part if part.isprintable() else repr(part) for part in parts]
        shown = (part if len(part) <= 100 else f"{part[:97]}..." for part in parts)
        print(f"  The first, as understood: {' | '.join(shown)}")
        return [question if question.split == split else replace(question, split=split) for question in chosen]


def _sample(questions: list[Question], size: int) -> list[Question]:
    """The questions with the lowest hashes, so that a smaller sample lies within a larger one."""
    ranked = sorted(questions, key=lambda question: (question.content_key, question.id))
    kept = {question.id for question in ranked[:size]}
    return [question for question in questions if question.id in kept]
