"""LogiQA's release text: a blank line, the key, the context, the question and four options."""

import re
from collections.abc import Iterator

from case.data.rows import Row

LABELS = "ABCD"
LINES = 3 + len(LABELS)


def read(source: str, text: str) -> list[Row]:
    return list(_items(source, text))


def _items(source: str, text: str) -> Iterator[Row]:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    for start in range(0, len(lines), LINES):
        number = lines[start][0]
        item = [line for _, line in lines[start : start + LINES]]
        if len(item) < LINES or item[0].upper() not in tuple(LABELS):
            raise Row(source, number, {}).error(
                f"no whole LogiQA item starts at {item[0][:40]!r}. An item is a key (a to d), a context, a question "
                "and four options, a line each: mend this one or the one before. "
                "If this is a table, give it a header that names the columns question and answer."
            )
        key, context, question, *options = item
        yield Row(
            source, number, {"context": context, "question": question, "choices": _sorted(options), "answer_key": key}
        )


def _sorted(lines: list[str]) -> list[str]:
    """The key follows the printed letters where they are A to D in some order, and the position otherwise."""
    options = [_unlabel(line, label) for line, label in zip(lines, LABELS, strict=True)]
    if {label for label, _ in options} == set(LABELS):
        options.sort()
    return [text for _, text in options]


def _unlabel(line: str, expected: str) -> tuple[str, str]:
    """An option's letter, and its text without it."""
    for pattern in (
        r"^([A-Da-d])\s?[.)\uff0e]",
        rf"\b({expected})\.",  # translation moved it: "Shed B.2". A leading "A " is then only an article.
        r"^([A-D])[\s,:?]",
    ):
        if match := re.search(pattern, line):
            return match[1].upper(), (line[: match.start()] + line[match.end() :]).strip() or line
    return expected, line
