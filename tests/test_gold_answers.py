"""Tables whose gold answer or options could be misread without an error."""

import json
import pickle
from pathlib import Path

import pytest
from test_data_tables import HEADER, one, read  # noqa: F401

import build_biased_questions
from case.data import load_dataset
from case.records import YES_NO, CaseError, Question

VITAMINS = ["C", "D", "K", "A"]


def jsonl(*rows):
    return "\n".join(json.dumps({"question": f"Which {n}?", **row}) for n, row in enumerate(rows)), ".jsonl"


def golds(questions):
    return [question.options[question.answer] for question in questions]


def test_one_row_that_holds_a_text_decides_for_the_file(read):
    assert golds(read(*jsonl({"choices": VITAMINS, "answer": "C"}, {"choices": VITAMINS, "answer": "K"}))) == ["C", "K"]


def test_one_row_that_holds_a_letter_decides_for_the_file(read):
    assert golds(read(*jsonl({"choices": VITAMINS, "answer": "C"}, {"choices": VITAMINS, "answer": "B"}))) == ["K", "D"]


def test_the_decision_holds_across_a_table_s_splits(read):
    rows = {"choices": VITAMINS, "answer": "C", "split": "test"}, {"choices": VITAMINS, "answer": "K", "split": "train"}
    assert golds(read(*jsonl(*rows))) == ["C"]


def test_two_readings_that_disagree_stop_the_run_until_a_flag_settles_it(read, tmp_path):
    with pytest.raises(CaseError, match=r"test\.jsonl, row 2: .*'C'.*'K'.*--answer_as"):
        read(*jsonl({"choices": ["A", "B"], "answer": "B"}, {"choices": VITAMINS, "answer": "C"}))
    for answer_as, wanted in (("letter", "K"), ("text", "C")):
        assert golds(load_dataset(str(tmp_path / "test.jsonl"), answer_as=answer_as).split("test")) == ["B", wanted]
    with pytest.raises(CaseError, match=r"row 1: .*index0"):
        load_dataset(str(tmp_path / "test.jsonl"), answer_as="index0").split("test")


def test_the_scripts_take_the_flag_and_pass_it_on(tmp_path, capsys):
    (tmp_path / "train.jsonl").write_text(jsonl({"choices": ["oak", "elm"], "answer": 1})[0])
    flags = f"--dataset_path {tmp_path}/train.jsonl --output_path {tmp_path}/out.pkl --answer_as index1"
    build_biased_questions.main(flags.split())
    assert pickle.loads((tmp_path / "out.pkl").read_bytes())["rows"][0]["target"] == 1
    assert "--answer_as index1" in capsys.readouterr().out


@pytest.mark.parametrize(("answers", "wanted"), [((0, 1), ["oak", "elm"]), ((3, 1), ["ash", "oak"])])
def test_numbers_count_from_what_the_whole_file_shows(read, answers, wanted):
    assert golds(read(*jsonl(*({"choices": ["oak", "elm", "ash"], "answer": n} for n in answers)))) == wanted


def test_answer_idx_is_read_and_must_agree_with_the_answer(read):
    options = dict(zip("ABCD", "ECAB", strict=True))
    assert golds(read(*jsonl({"options": options, "answer": "B", "answer_idx": "D"}))) == ["B"]
    assert golds(read(*jsonl({"options": ["oak", "elm"], "answer_idx": "B"}))) == ["elm"]
    assert golds(read(*jsonl({"options": ["oak", "elm"], "answer": "elm", "answer_index": 1}))) == ["elm"]
    with pytest.raises(CaseError, match=r"row 1: .*answer_idx"):
        read(*jsonl({"options": ["oak", "elm"], "answer": "oak", "answer_idx": "B"}))


@pytest.mark.parametrize(
    "labelled", [["A)2", "B)4"], ["(a) 2", "(b) 4"], ["A. 2", "B. 4"], ["A: 2", "B: 4"], ["1) 2", "2) 4"]]
)
def test_options_lose_their_own_labels(one, labelled):
    for answer in ("B", labelled[1]):
        question = one(choices=labelled, answer=answer)
        assert (question.options, question.answer) == (("2", "4"), 1)


@pytest.mark.parametrize(
    "options", [("A. Lincoln", "G. Washington"), ("1.5", "2.5"), ("A.", "B."), ("1:2", "2:3"), ("A.M.", "B.C.")]
)
def test_what_only_looks_like_a_label_stays(one, options):
    assert one(choices=options, answer="B").options == options


@pytest.mark.parametrize("name", ["e", "x"])
def test_a_column_with_a_letter_s_name_elsewhere_is_no_option(read, name):
    assert read(f"question,A,B,C,D,answer,{name}\nWhich?,oak,elm,ash,fir,C,a note")[0].options == (
        "oak",
        "elm",
        "ash",
        "fir",
    )


def test_a_column_that_may_be_an_option_is_one_if_an_answer_says_so(read):
    with pytest.raises(CaseError, match=r"row 2: .*column 'e'"):
        read("question,A,B,C,D,e,answer\nWhich?,oak,elm,ash,fir,a note,C")
    assert golds(read("question,A,B,C,D,answer,E\nWhich?,oak,elm,ash,fir,E,yew")) == ["yew"]


@pytest.mark.parametrize("names", [[*"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "AA"], [f"option {n + 1}" for n in range(27)]])
def test_a_27th_option_is_refused(read, names):
    with pytest.raises(CaseError, match=r"row 2: .*27 options"):
        read(f"question,answer,{','.join(names)}\nWhich?,A,{','.join(f'x{n}' for n in range(27))}")


@pytest.mark.parametrize(
    "names", ["option 1,option 2,option 3", "choice_0,choice_1,choice_2", "Answer1,Answer2,Answer3", "1,2,3"]
)
def test_numbered_columns_are_options(read, names):
    questions = read(f"question,{names},answer\nIs it?,yes,no,it depends,yes\nWas it?,yes,no,it depends,no")
    assert [(q.options, q.answer) for q in questions] == [(("yes", "no", "it depends"), n) for n in (0, 1)]
    assert golds(read(f"question,{names},answer\nWhich?,oak,elm,ash,B")) == ["elm"]


def test_a_number_names_a_numbered_column(read):
    assert golds(read("question,option 1,option 2,option 3,answer\nWhich?,oak,elm,ash,2")) == ["elm"]


def test_options_under_unknown_names_do_not_make_a_yes_no_question(read):
    with pytest.raises(CaseError, match=r"row 2: .*alt1"):
        read("question,alt1,alt2,alt3,answer\nIs it?,yes,no,it depends,yes")


@pytest.mark.parametrize("gap", [" | ", "|"])
@pytest.mark.parametrize("options", [("P(H|E)", "P(E|H)", "P(H)"), ("P(H | E)", "{x|x>0}", "1")])
def test_a_bar_inside_an_option_stays(one, options, gap):
    assert one(choices=gap.join(options), answer="C").options == options


def test_bars_of_two_kinds_are_refused(one):
    with pytest.raises(CaseError, match="not a list"):
        one(choices="a|b | c", answer="A")


def test_an_empty_option_is_refused_where_closing_the_gap_changes_what_a_letter_means(read):
    with pytest.raises(CaseError, match=r"row 2: .*option B is empty"):
        read(HEADER + "Which are metals?,iron,,zinc,Both A and C,D")


def test_true_and_false_are_shown_so(read):
    questions = read("question,answer\nnot False is,True\nnot True is,FALSE")
    assert [(q.options, q.answer) for q in questions] == [(("True", "False"), n) for n in (0, 1)]
    shown_before = Question(questions[0].question, YES_NO, answer=0)  # so stage files, splits and adapters still match
    assert (questions[0].fingerprint, questions[0].content_key) == (shown_before.fingerprint, shown_before.content_key)
    assert read('{"question": "The Sun is a star.", "answer": true}', ".jsonl")[0].options == ("True", "False")
    assert read('{"question": "Is the Sun a star?", "answer": true}', ".jsonl")[0].options == YES_NO


def test_arc_s_subset_is_not_taken_from_any_folder_that_mentions_it(tmp_path):
    folder = tmp_path / "arc_easy_versus_hard"
    for half in ("easy", "hard"):
        (folder / half).mkdir(parents=True)
        for path in (folder / half / "test.csv", folder / "mine.csv"):
            path.write_text(f"question,answer\nIs it {half}?,yes")
    assert load_dataset(str(folder / "mine.csv")).name == "mine"
    assert load_dataset(str(folder), "hard").split("test")[0].question == "Is it hard?"


@pytest.mark.parametrize("second", ["Say so", 'It is 6"'])
@pytest.mark.parametrize("first", ['"Brisk" means what?', '"Brisk means what?'])
def test_a_tsv_cell_may_start_with_a_quote(read, first, second):
    questions = read(f"question\tA\tB\tanswer\n{first}\tquick\tslow\tA\n{second}\tx\ty\tB\n", ".tsv")
    assert [question.question for question in questions] == [first, second]


def test_the_first_question_is_printed_as_it_was_understood(read, capsys):
    read(HEADER + "Which tree?,oak,elm,ash,fir,C")
    assert "Which tree? | A. oak | B. elm | C. ash | D. fir | gold: C" in capsys.readouterr().out


FAULTS = Path(__file__).parents[2] / "shared/faults"


@pytest.mark.skipif(not FAULTS.is_dir(), reason="needs the shared faults")
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("answer_idx_test.jsonl", ["O", "B"]),
        ("letters_as_text_test.jsonl", ["C", "K"]),
        ("labels_in_options_test.jsonl", ["4"]),
        ("pipes_test.csv", ["P(H)"]),
        ("leading_quote_test.tsv", ["quick"]),
        ("true_false_test.csv", ["True", "False"]),
    ],
)
def test_the_reported_files(name, wanted):
    assert golds(load_dataset(str(FAULTS / name)).split("test")) == wanted
