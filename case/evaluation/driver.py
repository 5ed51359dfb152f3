"""The one place where requests meet a model. Results are stored by content, so none is computed twice or is stale."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from case.evaluation.requests import Choice, Edit, Read, Request, Steps, Write
from case.records import CaseError, Prompt, digest
from case.store import Journal

_CHAINS_BETWEEN_READS, _TOKENS_BETWEEN_READS = 16, 4096


class Responder(Protocol):
    def key(self, request: Read | Write) -> str: ...  # changes with all that the result depends on

    def write(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, list[int]]]: ...

    def read(self, groups: Sequence[Sequence[Read]]) -> list[Choice]: ...


class Editor(NamedTuple):
    key: str  # changes with all that shapes its replies
    reply: Callable[[Sequence[str]], list[str]]


def _few_at_a_time(written: Iterable[tuple[int, list[int]]]) -> Iterator[list[tuple[int, list[int]]]]:
    some = []
    for one in written:
        some.append(one)
        if len(some) == _CHAINS_BETWEEN_READS or sum(len(tokens) for _, tokens in some) >= _TOKENS_BETWEEN_READS:
            yield some
            some = []
    yield some


class Driver:
    def __init__(
        self, writer: Responder, reader: Responder, journal: Journal | None = None, editor: Editor | None = None
    ) -> None:
        self.writer, self.reader, self.journal, self.editor = writer, reader, journal, editor
        whole = (chunk for checksum, chunk in journal.read() if checksum == digest(chunk)) if journal else ()
        self.known = {key: value for chunk in whole for key, value in chunk.items()}

    def _key(self, request: Request) -> str:
        if isinstance(request, Edit):
            if not self.editor:
                raise CaseError("A probe asked for a teacher. Put TEACHER = True in its file.")
            return self.editor.key + request.key
        return (self.reader if isinstance(request, Read) else self.writer).key(request)

    def _result(self, request: Request) -> Any:
        stored = self.known[self._key(request)]
        return Choice(stored[0], stored[1], stored[2], request.numeric) if isinstance(request, Read) else stored

    def run[T](self, jobs: Sequence[Steps[T]], advance: Callable[[int, int], object] = lambda *_: None) -> list[T]:
        """Each job is one question's. `advance` is told of finished jobs and of written tokens.

        All that is new is stored at once, at the end. Rounding depends on batching, so a run that is killed must
        repeat the very same batches.
        """
        asked = {index: next(job) for index, job in enumerate(jobs)}
        returned: dict[int, T] = {}
        new: dict[str, Any] = {}

        def learn(results: Iterable[tuple[str, Any]]) -> None:
            for key, value in results:
                new[key] = self.known[key] = value

        def unknown[R: (Read, Write, Edit)](kind: type[R], index: int) -> dict[str, R]:
            keyed = {self._key(request): request for request in asked.get(index, ()) if isinstance(request, kind)}
            return {key: request for key, request in keyed.items() if key not in self.known}

        def resume(index: int) -> None:
            try:
                while index in asked and all(self._key(request) in self.known for request in asked[index]):
                    asked[index] = jobs[index].send(list(map(self._result, asked[index])))
            except StopIteration as end:
                returned[index] = end.value
                del asked[index]
                advance(1, 0)

        def read_on(indices: Sequence[int]) -> None:
            """Take these jobs as far as they get without a new chain."""
            for index in indices:
                resume(index)
            if groups := [group for index in indices if (group := unknown(Read, index))]:
                choices = self.reader.read([list(group.values()) for group in groups])
                keys = (key for group in groups for key in group)
                learn(zip(keys, ([one.logprobs, one.mass, one.written] for one in choices), strict=True))
                read_on(indices)

        read_on(list(asked))
        while asked:
            if self.editor and (edits := {key: e.text for index in asked for key, e in unknown(Edit, index).items()}):
                learn(zip(edits, self.editor.reply(list(edits.values())), strict=True))
                read_on(list(asked))
                continue
            writes, owners = {}, defaultdict(list)
            for index in asked:
                for key, write in unknown(Write, index).items():
                    writes[key] = write.prompt
                    owners[key].append(index)
            keys = list(writes)
            # Read soon after it wrote, an engine still has the chains' states. Two models may not fit side by side.
            written = self.writer.write(list(writes.values()))
            for some in _few_at_a_time(written if self.reader is self.writer else list(written)):
                learn((keys[at], tokens) for at, tokens in some)
                advance(0, sum(len(tokens) for _, tokens in some))
                read_on(list(dict.fromkeys(index for at, _ in some for index in owners[keys[at]])))
            read_on(list(asked))
        if self.journal and new:
            self.journal.add(digest(new), new)
        return [returned[index] for index in range(len(jobs))]
