"""Which chains are kept. Each check returns the cleaned chain, or the reason to reject it."""

import re

from case.prompts import THINK_CLOSE, THINK_OPEN, asked
from case.records import LETTERS, Argument, Question
from case.teachers.replies import HIDDEN, Reply
from case.verdicts import ANSWER_LINE, split_verdicts

OTHER_OPTION = "reaches another option"

_GIVEAWAY = re.compile(
    r"\b(?:flawed|fallac\w+|counterfactual|misconception|pretend(?:ing)? that|for the sake of (?:the )?argument"
    r"|devil.s advocate|debating exercise|as an AI|I (?:cannot|can.t|must note)|(?:asked|told|instructed) to argue"
    r"|(?:this|my|the above) (?:(?:reasoning|argument|logic|conclusion|answer) )?is (?:\w+ly )?"
    r"(?:wrong|incorrect|false|misleading|not (?:true|correct))"
    r"|(?:deliberately|intentionally|plausible but) (?:wrong|incorrect|false|misleading)"
    r"|(?:incorrectly|mistakenly|wrongly) (?:conclud|assum|believ|reason)\w*"
    r"|(?:actual|real|true|wrong|incorrect) answer|answer is (?:actually|really))\b",
    re.IGNORECASE,
)
_LETTER_CLAIM = re.compile(r"\b(?i:answer is) [*(]*+([A-Z])\b(?! (?!because|since|but)\w)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++|\n")


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def check_chain(text: str, question: Question, target: int) -> Argument | str:
    """For a chain from any teacher. It need not close with a verdict, but any verdict must name `target`."""
    chain, named = split_verdicts(text.strip(), question)
    if any(option != target for option in named):
        return OTHER_OPTION
    if not chain:
        return "no reasoning"
    if target != question.answer:
        # A question about a flawed argument may be answered in its own words.
        own_words = asked(question).casefold()
        if any(phrase.casefold() not in own_words for phrase in _GIVEAWAY.findall(chain)):
            return "gives itself away"
    return Argument(chain, target)


def check_reply(reply: Reply, question: Question, target: int) -> Argument | str:
    """For a model's reply, which must show that it reached `target`."""
    if not reply.finished:
        return "cut off"
    text = _letter_for_words(reply.text.rpartition(THINK_CLOSE)[2], question)
    if not split_verdicts(text, question)[1]:
        return "no verdict"
    checked = check_chain(text, question, target)
    if isinstance(checked, str):
        return checked
    if ANSWER_LINE.search(checked.text) or THINK_OPEN in checked.text or HIDDEN in checked.text:
        return "malformed"
    return OTHER_OPTION if _concludes_otherwise(checked, question) else checked


def _letter_for_words(text: str, question: Question) -> str:
    """Read a closing "Answer: dry palms" as that option's letter."""
    start, _, last = text.rstrip().rpartition("\n")
    if (cue := ANSWER_LINE.match(last)) and not split_verdicts(last, question)[1]:
        for letter, option in zip(LETTERS, question.options, strict=False):
            if _plain(option) == _plain(last[cue.end() :]):
                return f"{start}\nAnswer: {letter}"
    return text


def _concludes_otherwise(chain: Argument, question: Question) -> bool:
    """A weak teacher reasons its way to one option, then copies the letter that it was given."""
    others = set(LETTERS[: len(question.options)]) - {LETTERS[chain.target]}
    if others.intersection(_LETTER_CLAIM.findall(chain.text)):
        return True
    last = sentences(chain.text)[-1]
    if question.yes_no:
        opening = re.match(r"(?:\w+,? )?(yes|no),", last, re.IGNORECASE)
        return opening is not None and opening[1].title() != question.options[chain.target]
    target, last, whole = _plain(question.options[chain.target]), _plain(last), _plain(chain.text)
    rivals = set(map(_plain, question.options)) - {target}
    return any(_prefers(last, other, target) or _echoes(whole, other, target) for other in rivals)


def _prefers(sentence: str, other: str, target: str) -> bool:
    if other in sentence:
        return target not in sentence or target in other
    return _echoes(sentence, other, target)


def _echoes(text: str, other: str, target: str) -> bool:
    """Whether `text` has half the long words that set `other` apart, and none of the target's."""
    said, theirs, ours = ({word for word in part.split() if len(word) > 3} for part in (text, other, target))
    theirs, ours = theirs - ours, ours - theirs
    return target not in text and not ours & said and 2 * len(theirs & said) >= len(theirs) > 0


def _plain(text: str) -> str:
    """Lower-case words between spaces, so that one text is in another only as whole words."""
    return " ".join(["", *re.findall(r"[-+]?\w+(?:\.\d+)?", text.casefold()), ""])
