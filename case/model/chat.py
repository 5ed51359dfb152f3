"""Plain chat replies from a model in this process, for the local teacher."""

from collections.abc import Iterator, Sequence

from case.model.encoding import Messages
from case.model.engine import Engine
from case.model.generation import ROUND, generate
from case.model.loading import Checkpoint
from case.model.selfcheck import self_check
from case.prompts import THINK_CLOSE


class Chat:
    def __init__(self, model_path: str) -> None:
        self.checkpoint = Checkpoint(model_path)
        self.encoder = self.checkpoint.encoder()
        self.engine = Engine(self.checkpoint.load())
        self_check(self.engine, self.encoder)

    def complete(
        self, conversations: Sequence[Messages], max_new_tokens: int
    ) -> Iterator[tuple[int, str, bool, int, int]]:
        """Yield (index, reply, whether it ended by itself, prompt tokens, reply tokens) as each greedy reply ends."""
        stops = self.encoder.stop_tokens
        fitting = []
        for index, prompt in enumerate(map(self.encoder.conversation, conversations)):
            if len(prompt) + max_new_tokens <= self.checkpoint.context:
                fitting.append((index, prompt))
            else:
                yield index, "", False, len(prompt), 0
        prompts = [prompt for _, prompt in fitting]
        for row, tokens in generate(self.engine, prompts, max_new_tokens, lambda _, new: bool(stops & {*new[-ROUND:]})):
            end = next((at for at, token in enumerate(tokens) if token in stops), len(tokens))
            reply = self.encoder.decode(tokens[:end]).rpartition(THINK_CLOSE)[2]
            yield fitting[row][0], reply, end < len(tokens), len(prompts[row]), end
