"""Getting a chain for each question from the teacher that the flags name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from case import prompts
from case.config import TeacherConfig
from case.data import Dataset
from case.records import CaseError, Outcomes, Question, digest
from case.teachers.api import ApiWriter
from case.teachers.evidence import Evidence
from case.teachers.local import LocalWriter
from case.teachers.replies import Conversation, Failure, Reply, ReplyCache, Writer
from case.teachers.rules import check_reply

HOPELESS = 10  # requests given up in a row


class Teacher(Protocol):
    settings: dict[str, Any]  # all that shapes its chains, apart from the data
    versions: set[tuple[str, str]]  # the model and system fingerprint of each reply that it has used

    def argue(self, targets: Mapping[Question, int], cache_dir: Path) -> Outcomes: ...


def choose_teacher(config: TeacherConfig, dataset: Dataset) -> Teacher:
    if config.teacher == "evidence":
        return Evidence(dataset)
    return ModelTeacher(config.teacher, ApiWriter(config) if config.teacher == "api" else LocalWriter(config))


class ModelTeacher:
    """Asks a model, in other words each time, until a chain passes the rules or the wordings run out."""

    def __init__(self, name: str, writer: Writer) -> None:
        self.writer, self.requests = writer, prompts.PROMPTS["teacher"]["requests"]
        self.openings = [prompts.teacher_opening(yes_no) for yes_no in (False, True)]
        self.settings = {"teacher": name, **writer.settings, "wording": digest(*self.openings, self.requests)}
        self.versions: set[tuple[str, str]] = set()
        self.new = self.reused = 0

    def argue(self, targets: Mapping[Question, int], cache_dir: Path) -> Outcomes:
        cache = ReplyCache(cache_dir)
        outcomes: Outcomes = {}
        pending, lost = list(targets), []
        for attempt in range(len(self.requests)):
            replies = self._ask([self.conversation(q, targets[q], attempt) for q in pending], cache)
            rejected = []
            for question, reply in zip(pending, replies, strict=True):
                if isinstance(reply, Reply):
                    self.versions.add((reply.model, reply.system_fingerprint))
                    outcomes[question] = check_reply(reply, question, targets[question])
                    if isinstance(outcomes[question], str):
                        rejected.append(question)
                elif reply.lasting:
                    outcomes[question] = reply.reason
                else:
                    lost.append(reply)
            pending = rejected
        if lost:
            raise _unanswered(f"{len(lost)} of {len(targets)} questions", lost[-1])
        print(
            f"Teacher: {self.new:,} new replies and {self.reused:,} from the cache; this run spent "
            f"{self.writer.spent['prompt']:,} prompt tokens and {self.writer.spent['completion']:,} completion tokens."
        )
        return outcomes

    def conversation(self, question: Question, target: int, attempt: int) -> Conversation:
        request = {"role": "user", "content": prompts.teacher_request(question, target, attempt)}
        return [*self.openings[question.yes_no], request]

    def _ask(self, conversations: list[Conversation], cache: ReplyCache) -> list[Reply | Failure]:
        keys = [digest(self.writer.settings, conversation) for conversation in conversations]
        missing = {key: turns for key, turns in zip(keys, conversations, strict=True) if key not in cache.replies}
        self.reused += len(keys) - len(missing)
        asked, streak = list(missing), 0
        failures: dict[str, Failure] = {}

        def deliver(index: int, outcome: Reply | Failure) -> None:
            nonlocal streak
            progress.update()
            if isinstance(outcome, Reply):
                cache.add(asked[index], outcome)
                self.new += 1
                streak = 0
                return
            failures[asked[index]] = outcome
            # Once any reply has come, a lasting failure says something about one question, not about the server.
            streak += not (outcome.lasting and cache.replies)
            if streak >= HOPELESS:
                raise _unanswered(f"{streak} requests in a row", outcome)

        if missing:
            with tqdm(total=len(missing), desc="teacher", unit="reply", disable=None) as progress:
                self.writer.write(list(missing.values()), deliver)
        return [cache.replies.get(key) or failures[key] for key in keys]


def _unanswered(what: str, last: Failure) -> CaseError:
    return CaseError(
        f"The teacher gave no usable reply to {what}. The last failure: {last.reason}. "
        "Replies so far are kept: run the command again to ask for the rest."
    )
