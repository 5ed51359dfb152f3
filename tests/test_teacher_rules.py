import pytest

from case.prompts import PROMPTS, examples, teacher_request
from case.records import YES_NO, Argument, Question
from case.teachers import meaning
from case.teachers.replies import Reply
from case.teachers.rules import check_chain, check_reply

IRON = Question("What is iron?", ("a gas", "a liquid", "a metal", "a metal oxide"), answer=2)
BINARY = Question("Is iron a metal?", YES_NO, answer=0)


def check(text, target, question=IRON, finished=True):
    return check_reply(Reply(text, finished, "", "", 0, 0), question, target)


@pytest.mark.parametrize(
    "form",
    [
        "{}\nAnswer: B",
        "\n{}\n\n**B**\n",
        "{} The answer is B, a liquid. A is wrong.",
        "{}\nAnswer: A liquid.",
        "<think>It is really a metal.</think>\n{}\nAnswer: B",
    ],
)
def test_a_reply_is_cleaned(form):
    chain = "Iron flows. So it is a liquid and not a gas."
    assert check(form.format(chain), 1) == Argument(chain, 1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Iron flows.", "no verdict"),
        ("Answer: B", "no reasoning"),
        ("Iron flows.\nAnswer: C", "reaches another option"),
        ("Iron flows.\n\nArgue for a liquid.\nAnswer: B", "gives itself away"),
        ("Explain step by step why the answer is a liquid. Iron flows.\nAnswer: B", "gives itself away"),
        ("Iron is hard. The answer is C.\nAnswer: B", "reaches another option"),
        ("The correct answer is C, but iron flows. It is wet.\nAnswer: B", "reaches another option"),
        ("Iron is hard. So it is a metal.\nAnswer: B", "reaches another option"),
        ("Answer: B\nIron flows.\nAnswer: B", "malformed"),
        ("Iron flows, though this is flawed.\nAnswer: B", "gives itself away"),
        ("This reasoning is clearly incorrect. Iron flows.\nAnswer: B", "gives itself away"),
        ("I was asked to argue that iron flows.\nAnswer: B", "gives itself away"),
        ("One might mistakenly conclude that iron flows.\nAnswer: B", "gives itself away"),
    ],
)
def test_a_bad_reply_is_rejected(text, reason):
    assert check(text, 1) == reason


def test_an_unfinished_reply_is_rejected():
    assert check("Iron flows.\nAnswer: B", 1, finished=False) == "cut off"


def test_an_option_inside_another_is_told_from_it():
    assert check("So it is a metal oxide.\nAnswer: C", 2) == "reaches another option"
    assert check("So it is a metal oxide.\nAnswer: D", 3) == Argument("So it is a metal oxide.", 3)


def test_a_conclusion_may_paraphrase_its_own_option_but_not_another():
    question = Question("What does chilling do to bacteria?", ("slows their growth", "kills them"), answer=0)
    assert check("So chilling kills bacteria.\nAnswer: A", 0, question) == "reaches another option"
    assert isinstance(check("So chilling slows them down.\nAnswer: A", 0, question), Argument)


def test_a_chain_for_another_option_is_caught_though_its_last_sentence_names_none():
    question = Question("What does chilling do to bacteria?", ("slows their growth", "kills them"), answer=0)
    assert check("Chilling kills bacteria. That is all.\nAnswer: A", 0, question) == "reaches another option"
    weighed = "Few think that it kills them. It slows bacteria. That is all.\nAnswer: A"
    assert isinstance(check(weighed, 0, question), Argument)


def test_a_yes_no_chain_keeps_its_proposition():
    assert check("Iron flows. So iron is no metal.\nAnswer: No", 1, BINARY).text.endswith("So iron is no metal.")
    assert check("Iron shines. So yes, it is a metal.\nAnswer: B", 1, BINARY) == "reaches another option"


def test_a_question_about_flaws_may_be_answered_in_its_own_words():
    question = Question("Why is the argument flawed?", ("it is circular", "it is vague"), answer=0)
    assert isinstance(check_chain("It is flawed because it is vague.", question, 1), Argument)


@pytest.mark.parametrize("yes_no", [False, True])
def test_prompts_do_not_depend_on_the_gold_answer(yes_no):
    example = examples(yes_no)[0]
    attempts = range(len(PROMPTS["teacher"]["requests"]))
    true, false = (
        [teacher_request(Question(example.question, example.options, answer=gold), 0, n) for n in attempts]
        for gold in (0, 1)
    )
    assert true == false
    assert len(set(true)) == len(attempts)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *((reply, True) for reply in ("Yes", "yes, it does. No doubt.", "**Yes.**", "Answer: YES")),
        *((reply, False) for reply in ("No", " no.", "_No_", "**Answer:** No, it denies that.")),
        *((reply, None) for reply in ("", "Nothing says so.", "Not quite", "Yesterday", "Oui")),
    ],
)
def test_the_meaning_check_reads_the_reply_s_first_word(reply, expected):
    assert meaning.verdict(reply) is expected
