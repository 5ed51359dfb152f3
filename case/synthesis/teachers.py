"""Getting a chain for each question from the teacher that the flags name."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from case.data import Dataset
from case.records import CaseError, Question, digest
from case.synthesis import wording
from case.synthesis.api import ApiWriter
from case.synthesis.evidence import Evidence
from case.synthesis.local import LocalWriter
from case.synthesis.replies import Conversation, Failure, Reply, ReplyCache, Writer
from case.synthesis.rules import Outcomes, check_reply

HOPELESS = 10  # requests given up in a row


class Teacher(Protocol):
    settings: dict[str, Any]  # all that shapes its chains, apart from the data
    versions: set[tuple[str, str]]  # the model and system fingerprint of each reply that it has used

    def argue(self, targets: Mapping[Question, int]) -> Outcomes: ...

    def usage(self) -> str: ...


def choose_teacher(args: argparse.Namespace, dataset: Dataset, cache_dir: Path) -> Teacher:
    if args.teacher == "evidence":
        return Evidence(dataset)
    return ModelTeacher(args.teacher, ApiWriter(args) if args.teacher == "api" else LocalWriter(args), cache_dir)


class ModelTeacher:
    """Asks a model, in other words each time, until a chain passes the rules or the wordings run out."""

    def __init__(self, name: str, writer: Writer, cache_dir: Path) -> None:
        self.writer, self.cache_dir = writer, cache_dir
        self.settings = {"teacher": name, **writer.settings, "wording": wording.FINGERPRINT}
        self.versions: set[tuple[str, str]] = set()
        self.new = self.reused = 0

    def argue(self, targets: Mapping[Question, int]) -> Outcomes:
        cache = ReplyCache(self.cache_dir)
        outcomes: Outcomes = {}
        pending, lost = list(targets), []
        for attempt in range(len(wording.REQUESTS)):
            replies = self._ask([wording.conversation(q, targets[q], attempt) for q in pending], cache)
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
        return outcomes

    def usage(self) -> str:
        return (
            f"Teacher: {self.new:,} new replies and {self.reused:,} from the cache; this run spent "
            f"{self.writer.spent['prompt']:,} prompt tokens and {self.writer.spent['completion']:,} completion tokens."
        )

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
