"""A row's options, and which of them an answer names."""

import ast
import re
import warnings

from case.data.rows import JSON, Row, column_name, is_blank
from case.records import LETTERS, YES_NO

TRUTH = {"yes": "yes", "y": "yes", "true": "yes", "no": "no", "n": "no", "false": "no"}
LETTER_COLUMNS = frozenset(LETTERS.lower())
DRESSED_LETTER = re.compile(r"\(?([a-z])[.):]\s*(.*)", re.DOTALL)  # (B), B. or B) and its text
POSITION = re.compile(r"(\d{1,2})(?:\.0+)?")

Options = dict[str, str]  # the source's label, in lower case -> the option's text


def read_options(row: Row) -> Options:
    choices = row.get("choices")
    options = _letter_columns(row)
    if not is_blank(choices):
        if options:
            raise row.error("it has options both in choices and in letter columns. Keep one of the two.")
        options = _labelled(row, _parsed(choices) if isinstance(choices, str) else choices)
    if not options:
        if _folded(row.text("answer")).rstrip(".") not in TRUTH:
            raise row.error(
                f"it has no options, and its answer {row.text('answer')!r} is not yes or no. "
                "Give the options in a column named choices or in columns A, B, C..., or answer yes or no."
            )
        return dict(zip("ab", YES_NO, strict=True))
    if not 2 <= len(options) <= len(LETTERS):
        raise row.error(f"it has {len(options)} option(s). Give 2 to {len(LETTERS)}.")
    if len(options) == 2 and {text.casefold() for text in options.values()} == {"yes", "no"}:
        labels = {text.title(): label for label, text in options.items()}
        return {labels[text]: text for text in YES_NO}
    return options


def _letter_columns(row: Row) -> Options:
    if "a" not in row.cells:
        return {}
    letters = sorted(LETTER_COLUMNS.intersection(row.cells))
    if letters[-1] != LETTERS[len(letters) - 1].lower():
        raise row.error(
            f"the option columns {', '.join(letters).upper()} skip a letter. Rename them, or add the one missing."
        )
    return {letter: text for letter in letters if (text := row.as_text(row.cells[letter], "option"))}


def _parsed(cell: str) -> object:
    """Choices within one cell: JSON, a list as Python prints it, or `oak | elm`."""
    cell = cell.strip()
    try:
        return JSON.decode(cell)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in the text
            return ast.literal_eval(cell)
    except ValueError, SyntaxError, TypeError:
        texts = cell.split("|")
    # A broken list, or a bar that is part of an option such as |x|, would give options that nobody wrote.
    return texts if len(texts) > 1 and not cell.startswith(("[", "{")) and all(map(str.strip, texts)) else cell


def _labelled(row: Row, choices: object) -> Options:
    match choices:
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            pass
        case dict() if all(column_name(str(label)) in LETTER_COLUMNS for label in choices):
            labels, texts = list(choices), list(choices.values())
        case list(items) if all(isinstance(item, dict) and item.keys() >= {"label", "text"} for item in items):
            labels, texts = [item["label"] for item in items], [item["text"] for item in items]
        case list():
            if len(choices) > len(LETTERS):
                raise row.error(f"it has {len(choices)} options. Give 2 to {len(LETTERS)}.")
            labels, texts = list(LETTERS[: len(choices)]), choices
        case _:
            raise row.error(f'the choices {choices!r:.60} are not a list. Write ["oak", "elm"] or oak | elm.')
    names = [column_name(row.as_text(label, "label")) for label in labels]
    if len(set(names)) < len(names):
        raise row.error(f"the options' labels {labels} repeat. Give each option its own.")
    pairs = list(zip(names, texts, strict=True))
    if LETTER_COLUMNS.issuperset(names):
        pairs.sort(key=lambda pair: pair[0])
    return {name: text for name, value in pairs if (text := row.as_text(value, "option"))}


def read_answer(row: Row, column: str, options: Options) -> int:
    """The index of the option that a cell names: by its label, else by its text."""
    typed = row.text(column)
    answer, labels, texts = _folded(typed), list(options), list(options.values())
    if answer in options:
        return labels.index(answer)
    if tuple(texts) == YES_NO:
        answer = TRUTH.get(answer.rstrip("."), answer)

    # Letter case may be all that parts two options, as in Co and CO.
    matches = [index for index, text in enumerate(texts) if text == typed]
    matches = matches or [index for index, text in enumerate(texts) if _folded(text) == answer]
    cure = f"Write the option's letter ({', '.join(labels).upper()})."
    if len(matches) > 1:
        raise row.error(f"the {column} {typed!r} is the text of several options. {cure}")
    if position := POSITION.fullmatch(answer):
        counted = {int(position[1]) - base for base in (0, 1)} & set(range(len(texts)))
        if counted - set(matches):
            also = ", or be an option's text" if matches else ""
            raise row.error(f"the {column} {typed!r} is ambiguous: it could count from 0 or from 1{also}. {cure}")
    if matches:
        return matches[0]
    dressed = DRESSED_LETTER.fullmatch(answer)
    if dressed and dressed[1] in options and dressed[2] in ("", _folded(options[dressed[1]])):
        return labels.index(dressed[1])
    raise row.error(f"the {column} {typed!r} is none of the options {texts!r:.200}. {cure}")


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
