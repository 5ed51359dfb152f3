"""Getting a chain for each question from the teacher that the flags name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from case import prompts
from case.config import TeacherConfig
from case.data import Dataset
from case.progress import Progress
from case.prompts import Prompts
from case.records import Argument, CaseError, Outcomes, Question, Target, digest
from case.teachers import meaning
from case.teachers.api import ApiWriter
from case.teachers.evidence import Evidence
from case.teachers.local import LocalWriter
from case.teachers.replies import Conversation, Failure, Reply, ReplyCache, Writer
from case.teachers.rules import Targets, check_reply, paired

HOPELESS = 10  # requests given up in a row
FEW, MOST_REFUSED = (
    2,
    0.2,
)  # more than a few refusals, or than this share of all requests, may not lie with the questions

type _Pair = tuple[Question, Target]


class Teacher(Protocol):
    settings: dict[str, Any]  # all that shapes its chains, apart from the data
    versions: set[tuple[str, str]]  # the model and system fingerprint of each reply that it has used

    def argue(self, targets: Targets, cache_dir: Path, check: bool = False) -> Outcomes:
        """With `check`, a model's counterfactual must pass the meaning check too."""


def choose_teacher(config: TeacherConfig, dataset: Dataset, given: Prompts) -> Teacher:
    return Evidence(dataset, given) if config.teacher == "evidence" else ModelTeacher(config, given)


class ModelTeacher:
    """Asks a model, in other words each time, until a chain passes the rules or the wordings run out."""

    def __init__(self, config: TeacherConfig, given: Prompts) -> None:
        self.writer: Writer = ApiWriter(config) if config.teacher == "api" else LocalWriter(config)
        self.prompts, self.requests = given, given.words()["teacher"]["requests"]
        kinds = ("choice", "yes_no", "free_form")
        self.openings = {kind: prompts.teacher_opening(kind, given.words(kind == "free_form")) for kind in kinds}
        wording = digest(self.openings["choice"], self.openings["yes_no"], self.requests)
        self.settings = {"teacher": config.teacher, **self.writer.settings, "wording": wording}
        self.versions: set[tuple[str, str]] = set()
        self.new = self.reused = 0

    def argue(self, targets: Targets, cache_dir: Path, check: bool = False) -> Outcomes:
        cache, verdicts = ReplyCache(cache_dir), Counter[bool | None]()
        outcomes: dict[_Pair, Argument | str] = {}
        pending, failures = [(question, target) for question, its in targets.items() for target in its], []
        for attempt in range(len(self.requests)):
            replies = self._ask([self.conversation(*pair, attempt) for pair in pending], cache)
            for pair, reply in zip(pending, replies, strict=True):
                if isinstance(reply, Reply):
                    self.versions.add((reply.model, reply.system_fingerprint))
                    outcomes[pair] = check_reply(replace(reply, text=self.prompts.with_our_cue(reply.text)), *pair)
                else:
                    outcomes[pair] = reply.reason
                    failures.append(reply)
            if check:
                judged = self._verdicts({pair: outcomes[pair] for pair in pending}, cache)
                outcomes |= {pair: meaning.FAILS for pair, verdict in judged.items() if verdict is False}
                verdicts.update(judged.values())
            answered = (pair for pair, reply in zip(pending, replies, strict=True) if isinstance(reply, Reply))
            pending = [pair for pair in answered if isinstance(outcomes[pair], str)]
        lost = [failure for failure in failures if not failure.lasting]
        if not lost and len(failures) > FEW:
            too_many = len(failures) > MOST_REFUSED * (len(failures) + len(cache.replies))
            lost = failures if too_many or self._refuses_anything() else []
        if lost:
            raise _unanswered(f"{len(lost)} of {len(targets)} questions", lost[-1])
        print(
            f"Teacher: {self.new:,} new replies and {self.reused:,} from the cache; this run spent "
            f"{self.writer.spent['prompt']:,} prompt tokens and {self.writer.spent['completion']:,} completion tokens."
        )
        if verdicts:
            unclear = f" {verdicts[None]:,} got neither yes nor no, and were kept." if verdicts[None] else ""
            print(f"Meaning check: the teacher rejected {verdicts[False]:,} of {verdicts.total():,} chains.{unclear}")
        return {question: paired([outcomes[question, target] for target in its]) for question, its in targets.items()}

    def _verdicts(self, outcomes: Mapping[_Pair, Argument | str], cache: ReplyCache) -> dict[_Pair, bool | None]:
        asked = {
            pair: meaning.conversation(pair[0], chain)
            for pair, chain in outcomes.items()
            if isinstance(chain, Argument) and meaning.needs_check(pair[0], chain)
        }
        return dict(zip(asked, map(meaning.verdict, self._said(list(asked.values()), cache)), strict=True))

    def _refuses_anything(self) -> bool:
        """One harmless request tells a server that has turned from questions that it will not take."""
        example, outcome = prompts.examples("choice")[-1], list[Reply | Failure]()
        self.writer.write([self.conversation(example, example.gold, 0)], lambda _, one: outcome.append(one))
        return isinstance(outcome[0], Failure)

    def conversation(self, question: Question, target: Target, attempt: int) -> Conversation:
        request = prompts.teacher_request(question, target, attempt, self.prompts.words(not question.options))
        return [*self.openings[question.kind], {"role": "user", "content": request}]

    def reply(self, requests: Sequence[str], cache_dir: Path) -> list[str]:
        return self._said([[{"role": "user", "content": text}] for text in requests], ReplyCache(cache_dir))

    def _said(self, conversations: list[Conversation], cache: ReplyCache) -> list[str]:
        """What it says to each, or nothing where it would not or could not finish."""
        replies = self._ask(conversations, cache)
        if lost := [one for one in replies if isinstance(one, Failure) and not one.lasting]:
            raise _unanswered(f"{len(lost)} of {len(replies)} requests", lost[-1])
        whole = (one.text if isinstance(one, Reply) and one.finished else "" for one in replies)
        return [text.rpartition(prompts.THINK_CLOSE)[2].strip() for text in whole]

    def _ask(self, conversations: list[Conversation], cache: ReplyCache) -> list[Reply | Failure]:
        keys = [digest(self.writer.settings, conversation) for conversation in conversations]
        missing = {key: turns for key, turns in zip(keys, conversations, strict=True) if key not in cache.replies}
        self.reused += len(keys) - len(missing)
        asked, streak = list(missing), 0
        failures: dict[str, Failure] = {}

        def deliver(index: int, outcome: Reply | Failure) -> None:
            nonlocal streak
            progress.advance(1, outcome.completion_tokens if isinstance(outcome, Reply) else 0)
            if isinstance(outcome, Reply):
                cache.add(asked[index], outcome)
                self.new += 1
                streak = 0
                return
            failures[asked[index]] = outcome
            streak += 1  # but a few questions that a sound server refuses may stand together
            if streak >= HOPELESS and (not outcome.lasting or streak > MOST_REFUSED * (len(cache.replies) + streak)):
                raise _unanswered(f"{streak} requests in a row", outcome)

        if missing:
            with Progress("Asking the teacher", len(missing), "reply") as progress:
                self.writer.write(list(missing.values()), deliver)
        return [cache.replies.get(key) or failures[key] for key in keys]


def _unanswered(what: str, last: Failure) -> CaseError:
    return CaseError(
        f"The teacher gave no usable reply to {what}. The last failure: {last.reason}. "
        f"{'See to the server, --teacher_max_tokens or --teacher_options. ' * last.lasting}"
        "Replies so far are kept: run the command again to ask for the rest."
    )
