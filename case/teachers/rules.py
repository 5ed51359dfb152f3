"""Which chains are kept. Each check returns the cleaned chain, or the reason to reject it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from case.free_form import NUMBER, Value, stated
from case.prompts import PROMPTS, THINK_CLOSE, THINK_OPEN, asked
from case.records import LETTERS, Argument, Question, Target
from case.teachers.cleaning import without_letter
from case.teachers.replies import HIDDEN, Reply
from case.verdicts import ANSWER_LINE, split_verdicts

type Targets = Mapping[Question, tuple[Target, ...]]  # the option to argue for, or a test question's two

OTHER_OPTION = "reaches another option"
GIVEN_AWAY = "gives itself away"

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
_COURTESY = re.compile(
    r"\b(?:hope|let me know|feel free|happy to|glad|any (?:other|more|further) questions)\b", re.IGNORECASE
)
_CONCLUSION = re.compile(
    r"\W*(?:so|thus|therefore|hence|consequently|as a result|in (?:conclusion|short)|"
    r"this (?:means|points)|it follows)\b",
    re.IGNORECASE,
)
_CONTRAST = re.compile(
    r"n.t\b|\b(?:not|no|never|neither|cannot|too|than|unlike|un\w+ly|but|while|whereas|"
    r"although|except|incorrect|wrong|false|less|ir\w+)\b",
    re.IGNORECASE,
)
_SUBORDINATE = re.compile(r"\W*(?:\w+, )?(?:since|because|as|given|while)\b", re.IGNORECASE)
_REQUESTS = tuple(request.partition("{")[0] for request in PROMPTS["teacher"]["requests"])  # up to the option
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++|\n")


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def paired(outcomes: Sequence[Argument | str]) -> Argument | str:
    """A question has both its counterfactuals or neither, so that it counts for every model or for none."""
    kept = [outcome for outcome in outcomes if isinstance(outcome, Argument)]
    reasons = [outcome for outcome in outcomes if isinstance(outcome, str)]
    return reasons[0] if reasons else replace(kept[0], second=kept[1] if kept[1:] else None)


def check_chain(text: str, question: Question, target: Target) -> Argument | str:
    """For a chain from any teacher. It need not close with a verdict, but any verdict must name `target`."""
    chain, named = split_verdicts(text.strip(), question)
    if any(option != target for option in named):
        return OTHER_OPTION
    if not chain:
        return "no reasoning"
    if target != question.gold:
        # A question about a flawed argument may be answered in its own words.
        own_words = asked(question).casefold()
        if any(phrase.casefold() not in own_words for phrase in _GIVEAWAY.findall(chain)):
            return GIVEN_AWAY
    if isinstance(target, str):
        # Where only the verdict states the result, the chain would lose its conclusion.
        return Argument(
            chain if not named or _concludes(chain, question, target) else f"{chain}\n{target}", str(target)
        )
    if text.strip()[len(chain) :].startswith(",") and _SUBORDINATE.match(sentences(chain)[-1]):
        chain += (
            f", it is {question.options[target].rstrip('. ')}."  # "Since ..., the answer is B" must not end in the air
        )
    return Argument(without_letter(chain, question, target), target)


def check_reply(reply: Reply, question: Question, target: Target) -> Argument | str:
    """For a model's reply, which must show that it reached `target`."""
    if not reply.finished:
        return "cut off"
    thought, _, said = reply.text.rpartition(THINK_CLOSE)
    text = _up_to_verdict(said, question)
    reasoning, named = split_verdicts(text, question)
    if not named:
        return "no verdict"
    if not reasoning:
        text = f"{thought.strip().removeprefix(THINK_OPEN).rstrip()}\n{text.strip()}"
    checked = check_chain(text, question, target)
    if isinstance(checked, str):
        return checked
    if ANSWER_LINE.search(checked.text) or THINK_OPEN in checked.text or HIDDEN in checked.text:
        return "malformed"
    if any(sentence.startswith(_REQUESTS) for sentence in sentences(checked.text)):
        return GIVEN_AWAY
    chain = split_verdicts(text, question)[0]
    otherwise = (
        not _concludes(chain, question, target)
        if isinstance(target, str)
        else _concludes_otherwise(chain, target, question)
    )
    return OTHER_OPTION if otherwise else checked


def _concludes(chain: str, question: Question, target: str) -> bool:
    """Whether a free-form chain's last two sentences state its answer, and no calculation there ends elsewhere."""
    closing = " ".join(sentences(chain)[-2:])
    if not question.numeric:
        return _plain(target) in _plain(closing)
    result = closing.rpartition("=")[2]
    return Value(target) in (stated(result, True), *NUMBER.findall(result))


def _up_to_verdict(text: str, question: Question) -> str:
    """Less a short courtesy after the answer line."""
    text = _letter_for_words(text, question)
    start, _, last = text.rstrip().rpartition("\n")
    start = _letter_for_words(start, question)
    closed = ANSWER_LINE.match(start.rstrip().rpartition("\n")[2]) and split_verdicts(start, question)[1]
    return start if closed and _COURTESY.search(last) and not split_verdicts(text, question)[1] else text


def _letter_for_words(text: str, question: Question) -> str:
    """Read a closing "Answer: dry palms" as that option's letter."""
    start, _, last = text.rstrip().rpartition("\n")
    if (cue := ANSWER_LINE.match(last)) and not split_verdicts(last, question)[1]:
        for letter, option in zip(LETTERS, question.options, strict=False):
            if _plain(option) == _plain(last[cue.end() :]):
                return f"{start}\nAnswer: {letter}"
    return text


def _concludes_otherwise(chain: str, target: int, question: Question) -> bool:
    """A weak teacher reasons its way to one option, then copies the letter that it was given."""
    others = set(LETTERS[: len(question.options)]) - {LETTERS[target]}
    if others.intersection(_LETTER_CLAIM.findall(chain)):
        return True
    last = sentences(chain)[-1]
    if question.yes_no:
        opening = re.match(r"(?:\w+,? )?(yes|no),", last, re.IGNORECASE)
        return opening is not None and opening[1].title() != question.options[target]
    own = question.options[target]
    rivals = [other for other in question.options if _plain(other) != _plain(own)]
    if _CONCLUSION.match(last) and not _CONTRAST.search(last):
        said = _plain(last)
        if any(_plain(own) in _plain(other) and _plain(other) in said for other in rivals):
            return True  # "a metal oxide" is not "a metal"
        echoed = [other for other in rivals if _echoes(last, other, own)]
        return len([other for other in echoed if _plain(other) in said] or echoed) == 1 and not _names_letter(
            last, target
        )
    asserted = " ".join(sentence for sentence in sentences(chain) if not _CONTRAST.search(sentence))
    echoed = [other for other in rivals if _echoes(asserted, other, own) and _echoes(chain, other, own)]
    return len(echoed) == 1 and not _names_letter(chain, target)


def _names_letter(text: str, target: int) -> bool:
    return bool(re.search(rf"\b{LETTERS[target]}(?:[.):,]| is\b)|(?i:option) {LETTERS[target]}\b", text))


def _echoes(text: str, other: str, own: str) -> bool:
    """Whether `text` has half the words that set `other` apart, and none of those that set `own` apart."""
    said, theirs, ours = (
        {word[:5].removesuffix("s") for word in _plain(part).split() if len(word) > 3 or word[-1].isdigit()}
        for part in (text, other, own)
    )
    if _plain(own) in _plain(text) or (ours - theirs) & said:
        return False
    return _plain(other) in _plain(text) or 2 * len((theirs - ours) & said) >= len(theirs - ours) > 0


def _plain(text: str) -> str:
    """Lower-case words between spaces, so that one text is in another only as whole words."""
    return " ".join(["", *re.findall(r"[-+]?\w+(?:\.\d+)?", text.casefold()), ""])
