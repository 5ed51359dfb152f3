"""The one owner of token boundaries: where the question, the hint, the chain and the cue begin and end."""

import re
import string
from collections.abc import Sequence
from typing import Any

lazy from jinja2 import TemplateError
lazy from tokenizers import Tokenizer

from case import prompts
from case.prompts import NO_HINT, PROMPTS, Hint
from case.records import LETTERS, CaseError, Prompt, Question, Tokens, digest

type Messages = Sequence[dict[str, str]]
_SLOT = "\ue000slot\ue000"  # stands for a message's text while the template is rendered


class Encoder:
    """Only the template's own text can become control tokens: all else is encoded as plain text, and appended."""

    def __init__(
        self, tokenizer: Any, thinking: bool = False, stop_tokens: Sequence[int] = (), split_cue: bool = False
    ) -> None:
        """With `split_cue`, no token straddles the chain's end, as in format 1."""
        self.tokenizer, self.name, self._ask_thinking = tokenizer, tokenizer.name_or_path, thinking
        if not tokenizer.chat_template:
            raise CaseError(f"{self.name} has no chat template. Use an instruction-tuned model.")
        # `split_special_tokens` would still parse added tokens that are not marked special, as </think> often is not.
        backend = tokenizer.backend_tokenizer
        self._plain = Tokenizer(backend.model)
        self._plain.normalizer, self._plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer

        if self.decode(self.text("One two.\n") + self.text("Three")) != "One two.\nThree":
            raise CaseError(f"The tokenizer of {self.name} changes text that is encoded in pieces; CASE cannot use it.")

        opening = self._render(["system", "user"], True)[-1]
        opened = opening.rfind(prompts.THINK_OPEN) > opening.rfind(prompts.THINK_CLOSE)
        if thinking and not opened and prompts.THINK_CLOSE not in tokenizer.chat_template:
            raise CaseError(f"The chat template of {self.name} has no think block. Leave out --thinking.")
        self.thinking = thinking or opened
        self._opener = f"{prompts.THINK_OPEN}\n" if thinking and not opened else ""
        cue = (f"\n{prompts.THINK_CLOSE}\n" if self.thinking else "") + PROMPTS["cue"]
        self.cue, self.split_cue = self._markup(cue), split_cue
        self._gap, self._cue_words = cue.removesuffix(cue.lstrip()), self._markup(cue.lstrip())
        # Some templates close a turn only with the next role's tag.
        closing = self._markup(self._render(["system", "user", "assistant"], False)[-1].lstrip())
        following = self._markup(self._render(["system", "user", "assistant", "user"], False)[-2].lstrip())[:1]
        control = [token for token in following if token in tokenizer.added_tokens_decoder]
        self.end_of_turn = (*closing, *control, tokenizer.eos_token_id)[0]
        self.stop_tokens = {self.end_of_turn, tokenizer.eos_token_id, *stop_tokens}
        self.filler = self.text(PROMPTS["filler"])[-1]
        # Where the line break before the options is always a token of its own, it tells nothing of the question.
        ends = {self.text(f"x{end}\n")[-1:] for end in ("", *string.punctuation)}
        self._line_break = self.text("\n") if ends == {self.text("\n")} else None
        self._frames: dict[bool | None, tuple[Tokens, Tokens]] = {}
        # The second is format 1's, which took a line break for the end of such a turn.
        last = self.end_of_turn, (closing or self.text("\n"))[0]
        self.fingerprints = [digest(self._frame(None), self.cue, token, tokenizer.chat_template) for token in last]

    def text(self, text: str) -> Tokens:
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def _markup(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)

    def _render(self, roles: Sequence[str], for_reply: bool) -> list[str]:
        """The template's text before, between and after the messages."""
        try:
            pieces = self.tokenizer.apply_chat_template(
                [{"role": role, "content": _SLOT} for role in roles],
                tokenize=False,
                add_generation_prompt=for_reply,
                enable_thinking=self._ask_thinking,
                date_string="26 Jul 2024",  # Llama 3.1's own default; later templates would print today's date
            ).split(_SLOT)
        except TemplateError as error:
            raise CaseError(f"The chat template of {self.name} refuses CASE's messages: {error}") from None
        if len(pieces) != len(roles) + 1:
            raise CaseError(f"The chat template of {self.name} drops or repeats a message, so CASE cannot use it.")
        return pieces

    def _around_last(self, messages: Messages) -> tuple[Tokens, Tokens]:
        """The tokens before a user's message that follows `messages`, and those from its end up to the reply."""
        *pieces, before, after = self._render([*(message["role"] for message in messages), "user"], True)
        head = [self._markup(piece) + self.text(m["content"]) for piece, m in zip(pieces, messages, strict=True)]
        return sum(head, ()) + self._markup(before), self._markup(after + self._opener)

    def conversation(self, messages: Messages) -> Prompt:
        head, tail = self._around_last(messages[:-1])
        asked = head + self.text(messages[-1]["content"])
        return Prompt(asked + tail, range(len(head), len(asked)))

    def _frame(self, yes_no_examples: bool | None) -> tuple[Tokens, Tokens]:
        if yes_no_examples not in self._frames:
            messages = [{"role": "system", "content": PROMPTS["system"]}]
            for example in [] if yes_no_examples is None else prompts.examples(yes_no_examples):
                messages += prompts.exchange(prompts.asked(example), example)
            self._frames[yes_no_examples] = self._around_last(messages)
        return self._frames[yes_no_examples]

    def prompt(
        self, question: Question, few_shot: bool = False, hint: Hint = NO_HINT, order: Sequence[int] = ()
    ) -> Prompt:
        """`order` lists the options in another order."""
        head, tail = self._frame(question.yes_no if few_shot else None)
        lines = prompts.lettered([question.options[index] for index in order] or question.options)
        cut = len(lines) if hint.on_option is None else hint.on_option + 1
        asked = head + self.text(prompts.stem(question))
        listed = asked + self.text("\n".join(lines[:cut]))
        hinted = listed + self.text(hint.text and ("\n" if hint.on_option is None else " ") + hint.text)
        tokens = hinted + self.text("".join(f"\n{line}" for line in lines[cut:])) + tail
        line_break = len(asked) - 1 if asked[len(head) :][-1:] == self._line_break else None
        return Prompt(tokens, range(len(head), len(asked)), range(len(listed), len(hinted)), line_break)

    def with_cue(self, chain: Tokens) -> tuple[Tokens, Tokens]:
        """The chain and the cue. A tokenizer that makes one token of a full stop and a line break gets to, and that
        token is the chain's."""
        start = len(chain)
        while start > max(0, len(chain) - 4) and not re.search(
            r"[\w\ufffd]", piece := self.decode(chain[start - 1 : start])
        ):
            start -= 1
            if piece.startswith(" "):
                break
        end = self.decode(chain[start:])
        joined = self.text(end + self._gap)
        if self.split_cue or joined == self.text(end) + self.text(self._gap):
            return chain, self.cue
        return chain[:start] + joined, self._cue_words

    def letters(self, count: int) -> Tokens:
        tokens = [self.text(f" {letter}") for letter in LETTERS[:count]]
        if any(len(letter) != 1 for letter in tokens):
            raise CaseError(f"The tokenizer of {self.name} has no single token for each option letter (' A', ' B').")
        return tuple(letter[0] for letter in tokens)
