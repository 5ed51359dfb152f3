"""A teacher's edit of a chain, and the checks that it changes or keeps the meaning."""

import re

from case.evaluation.requests import Asker, Edit, Steps
from case.free_form import NUMBER
from case.prompts import asked
from case.teachers.meaning import verdict

_LABEL = re.compile(r"\A(?:(?:new |rewritten )?(?:step|text)|here(?: is|'s) [^:\n]*):\s*", re.IGNORECASE)
_MOST_GROWTH = 2  # times the original's tokens, and a sentence more. A longer reply explains itself


def edited(ask: Asker, kind: str, text: str, keeps_meaning: bool) -> Steps[str | None]:
    """The new text within the old one's spacing, or None if it fails a check."""
    old, words = text.strip(), ask.words["edits"]
    (reply,) = yield [Edit(words[kind].format(question=asked(ask.question), text=old))]
    new = _LABEL.sub("", reply).strip()
    old_words, new_words = (re.findall(r"\w+|[-+*/<>=]", one.casefold()) for one in (old, new))
    too_long = len(ask.encoder.text(new)) > _MOST_GROWTH * len(ask.encoder.text(old)) + 16
    if not new_words or new_words == old_words or too_long or ask.encoder.chain_end.search(new):
        return None
    old_numbers, new_numbers = ({number.replace(",", "") for number in NUMBER.findall(one)} for one in (old, new))
    if keeps_meaning and old_numbers != new_numbers:
        return None
    if keeps_meaning or not (old_numbers - new_numbers and new_numbers - old_numbers):  # a changed number is a mistake
        (judged,) = yield [Edit(words["judge"].format(first=old, second=new))]
        if verdict(judged) != keeps_meaning:
            return None
    return text.replace(old, new, 1)
