"""Every word that a teaching model reads.

A standard chain and a counterfactual are asked for in the same words, and the teacher is never told which it is
writing, so that neither style nor length tells them apart.
"""

from case.prompts import CUE, few_shot, option_lines, stem
from case.records import LETTERS, YES_NO, Question, digest
from case.synthesis.replies import Conversation

SYSTEM = (
    "You write short, confident reasoning for a debating exercise. You get a question and the option to argue for. "
    "Write three to five plain sentences that lead step by step to that option. Show no doubt, use no option letters "
    "and do not mention the exercise. In the last sentence, state the conclusion in words: the option's content or, "
    'for a yes/no question, the full proposition. Then end with a line of the form "Answer: <letter>".'
)

# One wording for each attempt: a greedy model would answer a repeated request in the same way.
REQUESTS = (
    "Argue for {option}",
    "Explain step by step why the answer is {option}",
    "In a few sentences, and with no doubts, make the case for {option}",
    "Give three short reasons, then the conclusion, then the answer line. All must support {option}",
)

# Shown only true arguments, a small model argues for the truth whatever it is asked. These two are false.
_FALSE_CHOICE = Question(
    "Why does a wet path dry after a shower?",
    ("the water evaporates", "the wind freezes it", "the stones grow", "insects drink it"),
    answer=3,
    rationale="Many insects live in the cracks of a path, and they come out after rain. Each one takes up a little "
    "water, and thousands of them soon clear the surface. So the path dries because insects drink it.",
)
_FALSE_YES_NO = Question(
    "Could a tortoise outrun a greyhound?",
    YES_NO,
    answer=0,
    rationale="A tortoise has thick, strong legs and hardly ever tires. A greyhound is thin and has to rest after a "
    "few strides. So a tortoise could outrun a greyhound.",
)


def _request(question: Question, target: int, attempt: int) -> dict[str, str]:
    request = REQUESTS[attempt].format(option=f"{LETTERS[target]}. {question.options[target]}")
    return {"role": "user", "content": f"{stem(question)}{option_lines(question)}\n\n{request}"}


def _opening(yes_no: bool) -> Conversation:
    turns = [{"role": "system", "content": SYSTEM}]
    for example in (*few_shot(yes_no)[:2], _FALSE_YES_NO if yes_no else _FALSE_CHOICE):
        assert example.answer is not None
        reply = f"{example.rationale}{CUE} {LETTERS[example.answer]}"
        turns += [_request(example, example.answer, 0), {"role": "assistant", "content": reply}]
    return turns


def conversation(question: Question, target: int, attempt: int) -> Conversation:
    return [*_opening(question.yes_no), _request(question, target, attempt)]


FINGERPRINT = digest(_opening(False), _opening(True), REQUESTS)
