"""Taking out of a teacher's chain what is left of its verdict, which would teach the answer's letter."""

import re

from case.prompts import stem
from case.records import LETTERS, Question

_NAME = r"(?i:option|choice|answer|letter)"
# What follows the letter A, and never the article
_VERB = re.compile(
    r"\W*\Z|[.):]|[*_]* (?:is|has|was|would|best|most|only|(?:direct|correct|accurate|clear)ly|"
    r"(?:seem|describe|provide|represent|state|suggest|show|explain|addresse|offer|fit|matche|align|make|involve)s)\b"
)
_AFFIRMED = re.compile(
    r"[*_)]* (?:is|seems|would be)(?: to be)? (?:the |a )?\W*(?:most |more )?(?:correct|right|best|answer)\b"
)
# The letter of "vitamin B", "5 degrees C", "in Figure B", "F = ma" or "E. coli" is no option's.
_NAMED_BEFORE, _NAMED_AFTER = re.compile(r"(?:[Vv]itamin|degrees|\d|[a-z] [A-Z]\w+) \Z"), re.compile(r" ?[=+]|\. [a-z]")
# A last sentence or heading that only announces the verdict: "So the answer to go with is:", "**Conclusion:**"
_ANNOUNCEMENT = re.compile(r"(?:(?<=[.!?*])\s++|\n\s*+)(?:[^.!?\n]{0,120}:[*_]*+|#+ [^\n]*+)\Z")
_LIST_LABEL = re.compile(rf"^[ \t*#(\d.-]*+(?:\w+ )?(?:{_NAME} )?[*(]*+([A-Z])[*]*+[.):]", re.MULTILINE)


def without_letter(chain: str, question: Question, target: int) -> str:
    """Where the chain's last line names its option by letter, or any line calls that letter right, the option's words
    stand instead. The labels of a list that weighs the options stay."""
    while found := _ANNOUNCEMENT.search(chain, max(0, len(chain) - 200)):
        chain = chain[: found.start()].rstrip()
    letter, words, last_line = LETTERS[target], question.options[target].rstrip(". "), chain.rfind("\n") + 1
    labels = list(_LIST_LABEL.finditer(chain))
    listed = {label.start(1) for label in labels} if len({label[1] for label in labels}) > 1 else set()
    # The question may have a thing of that name, and a chain that has (G) may mean cytosine by (C).
    own_name = re.search(
        rf"\b{letter}\b" + "(?! [a-z])" * (letter == "A"), " ".join([stem(question), *question.options])
    )
    symbols = re.search(rf"\([^\W\da-z_{LETTERS[: len(question.options)]}]\)", chain)

    def replaced(found: re.Match[str]) -> str:
        before, after = chain[max(0, found.start() - 40) : found.start()], chain[found.end() : found.end() + 40]
        starts = not found["space"] and re.search(r"(?:\A|[.!?:\n])[\s*_-]*\Z", before)
        closing = found.start() >= last_line or _AFFIRMED.match(after) or re.search(r"answer is\W*\Z", before)
        among_others = re.search(r"\b[A-Z],? (?:and|or) \Z|\b[A-Z], \Z", before) or re.match(
            r",? (?:and|or) [A-Z]\b", after
        )
        unsure: object = own_name or letter == "I" or _NAMED_BEFORE.search(before) or _NAMED_AFTER.match(after)
        unsure = symbols if found["bracket"] else unsure or (letter == "A" and starts and not _VERB.match(after))
        if (
            found.start("letter") in listed
            or not closing
            or among_others
            or (unsure and not (found["name"] or found["words"]))
        ):
            return found[0]
        if found["space"] and not found["words"] and not re.search(r"(?:\b(?:is|be|to|statement)|[.:,])\Z", before):
            return ""  # "copper (B)"
        if not found["words"] and len(words.split()) > 3:
            return f'{found["space"] or ""}"{words}"'
        return (found["space"] or "") + (words[:1].upper() + words[1:] if starts else words)

    reference = (
        rf"(?P<name>\b{_NAME} )?(?:(?(name)|(?P<space> )?)(?P<bracket>\((?:{_NAME} )?))?"
        rf"(?<![\w°'\u2019/-])(?P<letter>{letter})(?![\w'\u2019/-])(?(bracket)\))"
        rf"(?P<words>[.):,]? (?i:{re.escape(words)})(?!\w))?"
    )
    return re.sub(reference, replaced, chain)
