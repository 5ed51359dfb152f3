"""What a teaching model gives back, and the cache that keeps it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from case.store import FORMAT, Journal, check_format

Conversation = list[dict[str, str]]

HIDDEN = "[hidden]"  # stands for a credential that a server echoed


@dataclass(frozen=True)
class Reply:
    text: str
    finished: bool
    model: str
    system_fingerprint: str
    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Failure:
    """No usable reply. A lasting failure lies with this request; any other lies with the server or the network."""

    reason: str
    lasting: bool = False
    wait: float = 0.0  # seconds, as the server asked


Deliver = Callable[[int, Reply | Failure], None]


class Writer(Protocol):
    """A model that writes chains."""

    settings: dict[str, Any]  # all that shapes a reply, apart from the conversation
    spent: dict[str, int]  # `prompt` and `completion` tokens in this run, those of failures included

    def write(self, conversations: list[Conversation], deliver: Deliver) -> None:
        """Call `deliver` with each conversation's index and its outcome, as soon as that is known."""


class ReplyCache:
    def __init__(self, folder: Path) -> None:
        self.journal = Journal(folder, 0)
        self.replies: dict[str, Reply] = {}
        for key, record in self.journal.read():
            with suppress(TypeError, KeyError):  # a damaged reply is asked for again
                check_format(self.journal.path, {"format": record["format"]})
                self.replies[key] = Reply(**record["reply"])

    def add(self, key: str, reply: Reply) -> None:
        self.journal.add(key, {"format": FORMAT, "reply": asdict(reply)})
        self.replies[key] = reply
