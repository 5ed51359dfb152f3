"""The teacher that is a transformers model in this process."""

import argparse
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from case.records import CaseError
from case.store import folder_state
from case.synthesis.replies import Conversation, Deliver, Reply

if TYPE_CHECKING:
    from case.model.chat import Chat


class LocalWriter:
    def __init__(self, args: argparse.Namespace) -> None:
        if not args.teacher_model:
            raise CaseError("--teacher local needs --teacher_model: a folder or a hub id.")
        self.model, self.max_tokens = args.teacher_model, args.teacher_max_tokens
        self.settings = {"model": self.model, "max_tokens": self.max_tokens}
        if state := folder_state(Path(self.model)):
            self.settings["model_files"] = state
        self.spent = {"prompt": 0, "completion": 0}

    @cached_property
    def _chat(self) -> Chat:
        from case.model.chat import Chat  # imports torch, which a rerun with nothing to ask never needs

        return Chat(self.model)

    def write(self, conversations: list[Conversation], deliver: Deliver) -> None:
        # Decoding is greedy, so even a reply that was cut off is worth storing: asking again would repeat it.
        for index, text, finished, prompt, completion in self._chat.complete(conversations, self.max_tokens):
            self.spent["prompt"] += prompt
            self.spent["completion"] += completion
            deliver(index, Reply(text, finished, self.model, "", prompt, completion))
