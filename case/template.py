"""A model's chat template, as the text that it puts around messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

lazy from jinja2 import TemplateError

from case.records import CaseError

_DATE_FORM = re.compile(r"""['"]([^'"\n{}]*%[a-zA-Z][^'"\n{}]*)['"]""")
_SLOT = re.compile("\ue000(\\d+)\ue000")  # stands for a message's text while the template is rendered


@dataclass
class Template:
    tokenizer: Any
    thinking: bool
    today: datetime = datetime(2024, 7, 26)  # Llama 3.1's own default. The real date would change prompts at midnight

    def _dated(self) -> dict[str, Any]:
        """A macro of that name hides transformers' own `strftime_now`."""
        source = self.tokenizer.get_chat_template()
        if "strftime_now" not in source:
            return {}
        macro = "{% macro strftime_now(form) %}{{ fixed_dates[form] }}{% endmacro %}"
        dates = {form: self.today.strftime(form) for form in _DATE_FORM.findall(source)}
        return {"chat_template": macro + source, "fixed_dates": dates}

    def render(self, roles: Sequence[str], for_reply: bool) -> tuple[list[str], list[int]]:
        """The text before, between and after the messages, and the order in which they stand there. Where there is no
        system role, that message starts the first of the user's."""
        messages = [{"role": role, "content": f"\ue000{at}\ue000"} for at, role in enumerate(roles)]
        joined = [{"role": "user", "content": "\n\n".join(one["content"] for one in messages[:2])}, *messages[2:]]
        problem = "it drops or repeats a message"
        for given in (messages, joined):
            try:
                text = self.tokenizer.apply_chat_template(
                    given,
                    tokenize=False,
                    add_generation_prompt=for_reply,
                    enable_thinking=self.thinking,
                    date_string="26 Jul 2024",
                    **self._dated(),
                )
            except (TemplateError, TypeError) as error:
                problem = str(error)
                continue
            parts = _SLOT.split(text)
            order = list(map(int, parts[1::2]))
            if sorted(order) == list(range(len(roles))) and order[-1] == len(roles) - 1:
                return parts[::2], order
        raise CaseError(f"CASE cannot use the chat template of {self.tokenizer.name_or_path}: {problem}.")
