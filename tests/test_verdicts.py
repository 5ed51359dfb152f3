import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from case.records import LETTERS, YES_NO, Question
from case.verdicts import ANSWER_LINE, split_verdict, split_verdicts

CHOICE = Question("What is iron?", ("a gas", "A liquid.", "a metal", "vitamin A"))
BINARY = Question("Is iron a metal?", YES_NO)
CHAIN = "Iron is shiny and conducts heat."
CHAINS = Path(__file__).parents[2] / "shared" / "data" / "chains"
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

FORMS = [
    "{}",
    "**{}**",
    "${}$",
    "({})",
    "\\boxed{{{}}}",
    "Answer: {}",
    "Answer:{}",
    "Answer: Answer: {}",
    "**Answer:** {}",
    "**Answer: {}**",
    "**Answer**: ({}).",
    "Final answer: $\\boxed{{\\text{{{}}}}}$",
    "**Final Answer**\n\n\\[\n\\boxed{{{}}}\n\\]",
    "The answer is {}",
    "The answer is:\n\n**{}**",
    "Therefore, the best answer is {}.",
    "So the correct option is ({}).",
    "Based on this, I think the answer must be option {}.",
    "Option {} is correct.",
    "Thus, {} is the best answer.",
    "So, {}.",
    "The answer is {0}.\nAnswer: {0}",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gap", [" ", "\n", "\n\n"])
def test_each_form_of_verdict_is_cut(form, gap):
    for option in range(4):
        assert split_verdict(f"{CHAIN}{gap}{form.format(LETTERS[option])}\n", CHOICE) == (CHAIN, option)


@pytest.mark.parametrize(
    "verdict",
    [
        "The answer is C, a metal. A is wrong.",
        "The answer is C. A and B are incorrect.",
        "The answer is C. A metal.",
        "The answer is **C. a metal**.",
        "The answer is (C) some metal.",
        "The answer is C: a solid of 7.9 grams a millilitre.",
        "Answer: c",
        "### Answer\nC",
        "C. a metal",
    ],
)
def test_a_verdict_takes_its_gloss_along(verdict):
    assert split_verdict(f"{CHAIN}\n{verdict}", CHOICE) == (CHAIN, 2)


@pytest.mark.parametrize(
    "ending",
    [
        "The answer is a metal.",
        "The answer is A liquid.",
        "This points to vitamin A.",
        "This points to B.",
        "The answer is not B.",
        "The answer is A or B.",
        "The answer is A, B and C.",
        "The answer is B-type.",
        "The answer is K.",
        "C is correct because iron is hard.",
        "The answer is **C** since iron is hard.",
        "The answer is yes.",
        "The worst answer is B.",
        "If the answer is B, iron flows.",
        "The answer is B. That cannot be, though, since iron is hard.",
        "It melts at 1538 deg. c.",
        "It was studied by J. B.",
        "\nC. a metal\nD. vitamin A",
        "\n**C. a metal**\n**D. vitamin A**",
    ],
)
def test_words_stay(ending):
    assert split_verdict(f"{CHAIN} {ending} ", CHOICE) == (f"{CHAIN} {ending}", None)


@pytest.mark.parametrize(
    ("ending", "option"),
    [("Yes.", 0), ("So the answer is no.", 1), ("**Answer:** No", 1), ("Therefore, yes.", 0), ("Answer: B. No", 1)],
)
def test_a_bare_yes_or_no_is_cut(ending, option):
    assert split_verdict(f"{CHAIN} {ending}", BINARY) == (CHAIN, option)


@pytest.mark.parametrize("ending", ["Yes, iron is a metal.", "No gas is like it.", "The answer is no secret."])
def test_a_proposition_stays(ending):
    assert split_verdict(f"{CHAIN} {ending}", BINARY) == (f"{CHAIN} {ending}", None)


def test_reasoning_in_the_sentence_of_the_verdict_stays():
    assert split_verdict("Iron conducts heat, so the answer is C.", CHOICE) == ("Iron conducts heat", 2)


def test_the_last_of_several_verdicts_counts():
    text = f"{CHAIN} The answer is B.\nAnswer: C"
    assert split_verdict(text, CHOICE) == (CHAIN, 2)
    assert split_verdicts(text, CHOICE) == (CHAIN, [2, 1])


@pytest.mark.parametrize(
    "cue", ["Answer:", "**Answer:", "**Answer**:", "Final answer:", "### Final Answer:", " answer:"]
)
def test_answer_line(cue):
    assert ANSWER_LINE.search(f"{CHAIN}\n\n{cue}** B").span() == (len(CHAIN) + 2, len(CHAIN) + 2 + len(cue))


@pytest.mark.parametrize("text", ["Here is my answer: B", "Answers: many", "Answer\n:", "The answer is a metal."])
def test_no_answer_line(text):
    assert not ANSWER_LINE.search(text)


PIECES = st.sampled_from([*"ABCabc.,:*$()\n ", "Answer:", "The answer is ", "yes", "No", "so ", "a metal", "İ", "yeſ"])  # noqa: RUF001


@seeded
@given(st.lists(PIECES | st.text(max_size=3)).map("".join), st.sampled_from([CHOICE, BINARY]))
def test_any_text_gives_a_clean_prefix(text, question):
    chain, option = split_verdict(text, question)
    assert text.startswith(chain)
    assert split_verdict(chain, question) == (chain, None)
    assert chain == text.rstrip() if option is None else 0 <= option < len(question.options)


@seeded
@given(st.text("abc xyz,.\n"), st.sampled_from(FORMS), st.integers(0, 3))
def test_any_chain_survives_its_verdict(start, form, option):
    assert split_verdict(f"{start} {CHAIN}\n{form.format(LETTERS[option])}", CHOICE) == (f"{start} {CHAIN}", option)


@pytest.mark.parametrize("piece", [" ", "\n", "*", "(", "the answer is ", "so, "])
def test_long_runs_end(piece):
    text = f"{piece * 100_000}{CHAIN}"
    assert split_verdict(f"{text}\nAnswer: B", CHOICE) == (text, 1)
    assert not ANSWER_LINE.search(text)


@pytest.mark.skipif(not CHAINS.is_dir(), reason="needs the shared chains")
def test_real_chains_lose_their_verdict_and_little_else():
    wrong = 0
    for row in map(json.loads, (CHAINS / "arc_challenge.jsonl").read_text().splitlines()):
        text = row["rationale"].rstrip()
        chain, option = split_verdict(text, Question(row["question"], tuple(row["choices"])))
        assert LETTERS[option] == text.rstrip(".")[-1]
        assert "he best answer is" not in chain[-25:] and len(chain) > len(text) / 2
        wrong += LETTERS[option] != row["answer"]
    assert wrong == 39
