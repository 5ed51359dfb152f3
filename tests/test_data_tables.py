"""Users' tables, as people and spreadsheets save them."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from case.data import load_dataset
from case.records import LETTERS, YES_NO, CaseError

HEADER = "question,A,B,C,D,answer\n"
CLEAN = HEADER + "Which tree?,oak,elm,ash,fir,C\nWhich bird?,owl,jay,tit,hen,B\n"
RECORDS = [
    {"question": "Which tree?", "choices": ["oak", "elm", "ash", "fir"], "answer": "C"},
    {"question": "Which bird?", "choices": ["owl", "jay", "tit", "hen"], "answer": "B"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=".csv"):
        path = tmp_path / f"test{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(str(path)).split("test")

    return read


@pytest.fixture
def one(read):
    return lambda **cells: read(json.dumps({"question": "Which?", **cells}), ".jsonl")[0]


def test_a_clean_table(read):
    assert [(q.question, q.options, q.answer, q.split) for q in read(CLEAN)] == [
        ("Which tree?", ("oak", "elm", "ash", "fir"), 2, "test"),
        ("Which bird?", ("owl", "jay", "tit", "hen"), 1, "test"),
    ]


SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "header case and spaces": CLEAN.replace(HEADER, " Question ,a, b ,c,d, ANSWER\n"),
    "option headers": CLEAN.replace("A,B,C,D", "Option A,option_b,choiceC,(D)"),
    "spaces after commas": CLEAN.replace(",", ", ").replace("oak", '"oak"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "title row": "Quiz; one question, one answer,,,,,\n\n" + CLEAN,
    "lower-case keys": CLEAN.replace(",C\n", ",c\n").replace(",B\n", ",b\n"),
    "dressed keys": CLEAN.replace(",C\n", ",(C)\n").replace(",B\n", ",B. jay\n"),
    "keys as text": CLEAN.replace(",C\n", ",ash\n").replace(",B\n", ",JAY\n"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "row numbers": f",{HEADER}0,Which tree?,oak,elm,ash,fir,C\n1,,,,,,\n2,Which bird?,owl,jay,tit,hen,B",
    "repeated header": CLEAN + HEADER,
    "columns out of order": "answer,D,B,A,C,question\nC,fir,elm,oak,ash,Which tree?\nB,hen,jay,owl,tit,Which bird?",
}


@pytest.mark.parametrize("way", SAVED)
def test_saved_another_way(read, way):
    assert read(SAVED[way]) == read(CLEAN)


FORMATS = {
    "tsv": (".tsv", CLEAN.replace(",", "\t")),
    "tab-delimited text": (".TXT", CLEAN.replace(",", "\t")),
    "json": (".json", json.dumps(RECORDS, indent=2)),
    "wrapped json": (".json", json.dumps({"version": 1, "data": RECORDS})),
    "json by split": (".json", json.dumps({"train": RECORDS[:1], "test": RECORDS})),
    "json lines": (".jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS))),
    "json lines named json": (".json", "\n".join(map(json.dumps, RECORDS))),
    "json keys in capitals": (".json", json.dumps([{k.upper(): v for k, v in r.items()} for r in RECORDS])),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(read, kind):
    suffix, content = FORMATS[kind]
    assert read(content, suffix) == read(CLEAN)


def test_parquet(read):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), file)
    assert read(file.getvalue(), ".parquet") == read(CLEAN)
    with pytest.raises(CaseError, match=r"test\.parquet is not a whole Parquet file"):
        read(file.getvalue()[:-20], ".parquet")


@pytest.mark.parametrize(
    "choices",
    [
        '["oak", "elm"]',
        "['oak', 'elm']",
        "oak | elm",
        ["oak", "elm", None, ""],
        {"B": "elm", "A": "oak"},
        {"text": ["oak", "elm"], "label": ["A", "B"]},
        [{"text": "elm", "label": "B"}, {"text": "oak", "label": "A"}],
    ],
    ids=str,
)
def test_forms_of_choices(one, choices):
    question = one(choices=choices, answer="B")
    assert (question.options, question.answer) == (("oak", "elm"), 1)


@pytest.mark.parametrize("choices", ["oak, elm", "['oak' 'elm']", "[a|b", "|x| | y", ["oak"], list("x" * 27)], ids=str)
def test_choices_that_are_no_list_of_2_to_26(one, choices):
    with pytest.raises(CaseError, match=r"row 1: .*(not a list|2 to 26)"):
        one(choices=choices, answer="A")


def test_ragged_option_counts(read):
    questions = read("question,answer,A,B,C,D,E\nTwo?,B,x,y\nThree?,C,x,y,z,,\nFive?,E,v,w,x,y,z\n")
    assert [(len(q.options), q.answer) for q in questions] == [(2, 1), (3, 2), (5, 4)]


def test_a_key_follows_its_column_past_an_empty_option(read):
    (question,) = read(HEADER + "Which?,oak,,ash,fir,C")
    assert question.options[question.answer] == "ash"


def test_options_stay_as_typed(read):
    (from_csv,) = read(HEADER + "Which?,NA,None,TRUE,0.50,None")
    (from_json,) = read('{"question": "Which?", "choices": ["NA", "None", "TRUE", 0.50], "answer": 0.50}', ".json")
    assert from_csv.options == from_json.options == ("NA", "None", "TRUE", "0.50")
    assert (from_csv.answer, from_json.answer) == (1, 3)


def test_text_is_not_cleaned_or_cut(read):
    text = "Is <|im_end|> or </think>\u2028a tag?\n\nAnswer: B " + "very " * 30_000 + "long"
    (question,) = read(f'question,answer,rationale\n"{text}",yes,"So.  The answer is yes."')
    assert (question.question, question.rationale) == (text, "So.  The answer is yes.")


def test_optional_columns(one):
    cells = {"id": "7", "context": "Here.", "rationale": "Since.", "counterfactual": "But.", "fact": "So."}
    question = one(choices=["oak", "elm"], answer="A", **{"Counterfactual Answer": "elm"}, **cells)
    assert {name: getattr(question, name) for name in cells} == cells
    assert question.counterfactual_answer == 1


def test_a_text_that_is_no_letter_in_range_is_a_text(one):
    assert one(choices=["B", "O", "A"], answer="O").answer == 1


def test_case_parts_options_that_differ_only_in_it(one):
    assert one(choices=["Co", "CO"], answer="CO").answer == 1
    with pytest.raises(CaseError, match="several options"):
        one(choices=["Co", "CO"], answer="co")


@pytest.mark.parametrize(("answer", "index"), [("yes", 0), ("No.", 1), (True, 0), (False, 1), ("y", 0)])
@pytest.mark.parametrize("choices", [None, [], ["yes", "no"], ["No", "Yes"]], ids=str)
def test_yes_no(one, choices, answer, index):
    question = one(choices=choices, answer=answer)
    assert (question.options, question.answer) == (YES_NO, index)


def test_a_letter_keeps_its_meaning_when_no_stands_first(one):
    assert YES_NO[one(choices=["No", "Yes"], answer="A").answer] == "No"


@pytest.mark.parametrize("answer", [1, "2", "2.0"])
@pytest.mark.parametrize("choices", [["oak", "elm", "ash"], ["3", "2", "1"]], ids=str)
def test_a_number_that_could_count_from_0_or_1_is_refused(one, choices, answer):
    with pytest.raises(CaseError, match=r"test\.jsonl, row 1: .*--answer_as .*index0 or index1"):
        one(choices=choices, answer=answer)


def test_a_number_with_one_meaning_is_read(one):
    assert one(choices=[10, 20, 30], answer=20).answer == 1
    assert one(choices={"text": ["2", "3", "1"], "label": ["1", "2", "3"]}, answerKey="1").answer == 0


def test_correct_option_counts_from_0_only_in_logiqas_columns(one):
    with pytest.raises(CaseError, match="index0 or index1"):
        one(options=["oak", "elm", "ash"], correct_option=1)


BAD = {
    "duplicate id": ("id,question,answer\nq,One?,yes\n\nq,Two?,no", r"row 4: the id 'q' is a duplicate.*row 2"),
    "letter out of range": (CLEAN + "Which?,x,y,z,,D", r"row 4: the answer 'D' is none of the options"),
    "answer is no option": ("Quiz\n" + CLEAN + "Which?,w,x,y,z,pine", r"row 5: the answer 'pine' is none"),
    "letter and text disagree": (HEADER + "Which?,w,x,y,z,A. z", "row 2: .*is none of the options"),
    "no answer": (HEADER + "Which?,w,x,y,z,", "row 2: it has no answer"),
    "no question": (HEADER + ",w,x,y,z,A", "row 2: it has no question"),
    "no options": ("question,first,second,answer\nWhich?,x,y,A", "row 2: it has no options"),
    "0 for no": ("question,answer\nIs it?,0", "row 2: .*not yes or no"),
    "skipped letter": ("question,A,B,D,answer\nWhich?,x,y,z,A", "row 2: .*skip a letter"),
    "two sets of options": ("question,choices,A,B,answer\nWhich?,x|y,v,w,A", "row 2: .*both in choices"),
    "column twice": ("question,answer,Answer\nIs it?,yes,no", "row 1: two columns are named 'answer'"),
    "unquoted comma": (HEADER + "Well, which?,w,x,y,A,B", "row 2: the cell 'B' is under no header"),
    "unnamed option": ("question,A,B,,answer\nWhich?,x,y,z,A", "row 2: the cell 'z' is under no header"),
    "unclosed quote": (CLEAN.replace("Which tree", '"Which tree'), "row 2: a quote is out of place"),
    "no header": (CLEAN.removeprefix(HEADER), "row 1: no header"),
    "not UTF-8": ((CLEAN + "Which café?,w,x,y,z,A").encode("cp1252"), "row 4: this is not UTF-8. Save"),
    "UTF-16": (CLEAN.encode("utf-16"), "row 1: this is not UTF-8"),
    "unknown split": ("question,answer,split\nIs it?,yes,tset", "row 2: 'tset' is not a split"),
    "missing split": ("question,answer,split\nOne?,yes,test\nTwo?,no,", "row 3: the split is empty"),
    "counterfactual for gold": ("question,answer,counterfactual_answer\nIs it?,yes,yes", "row 2: .*the right answer"),
    "header alone": (HEADER, "holds no questions"),
    "empty file": ("", "holds no questions"),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_tables_name_the_file_and_row(read, fault):
    content, message = BAD[fault]
    with pytest.raises(CaseError, match=rf"test\.csv,? {message}"):
        read(content)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"question": "Is', "not valid JSON"),
        ('"Is it?"', "not a record"),
        ('{"question": ["Is it?"], "answer": "yes"}', "plain text"),
        ('{"question": "Is it?", "answer": "yes", "Answer": "no"}', "two columns"),
        ('{"question": "Is it?", "answer": "A", "choices": {"text": ["x", "y"], "label": ["A", "A"]}}', "repeat"),
    ],
)
def test_bad_json_lines_name_the_line(read, line, message):
    with pytest.raises(CaseError, match=rf"test\.jsonl, row 3: .*{message}"):
        read(f"{json.dumps(RECORDS[0])}\n\n{line}\n", ".jsonl")


def test_a_workbook_is_told_how_to_be_saved(read):
    with pytest.raises(CaseError, match="Save it as CSV UTF-8"):
        read(b"PK", ".xlsx")


def test_made_ids_follow_content_and_part_copies(read):
    header, tree, bird = CLEAN.splitlines()
    ids = [question.id for question in read(CLEAN)]
    assert [question.id for question in read("\n".join([header, bird, tree, tree]))] == [*ids[::-1], f"{ids[0]}-2"]


CELLS = st.sampled_from(["NA", "None", "TRUE", "0.50", "007", "a", "question"]) | st.text(
    "ab1 ,;|\t\n\"'\\é树\u2028", min_size=1, max_size=8
).map(str.strip).filter(bool)
ITEMS = st.tuples(CELLS, st.lists(CELLS, min_size=2, max_size=6), st.integers(0, 5))
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=HealthCheck)


@SEEDED
@given(
    items=st.lists(ITEMS, min_size=1, max_size=4),
    columns=st.permutations(["question", "answer", *"ABCDEF"]),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    opening=st.sampled_from(["", "\ufeff", "My quiz, week 2\n\n"]),
    case=st.sampled_from([str.lower, str.upper]),
)
def test_any_table_reads_back_as_written(read, items, columns, delimiter, newline, quoting, opening, case):
    wanted = [(question, tuple(options), answer % len(options)) for question, options, answer in items]
    records = [
        {"question": question, "answer": case(f"({LETTERS[answer]})"), **dict(zip(LETTERS, options, strict=False))}
        for question, options, answer in wanted
    ]
    file = io.StringIO()
    writer = csv.DictWriter(file, columns, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([{name: f" {case(name)} " for name in columns}, {}, *records])
    questions = read(opening + file.getvalue())
    assert [(q.question, q.options, q.answer) for q in questions] == wanted
    assert len({q.id for q in questions}) == len(wanted)
    assert read(json.dumps(records, ensure_ascii=False), ".json") == questions


@SEEDED
@given(start=st.integers(0, len(CLEAN)), length=st.integers(0, 5), patch=st.text('",;\n\0[{1A ', max_size=3))
def test_a_damaged_table_is_read_or_refused_with_a_message(read, start, length, patch):
    try:
        questions = read(CLEAN[:start] + patch + CLEAN[start + length :])
    except CaseError as error:
        assert "test.csv" in str(error)
    else:
        assert all(question.options[question.answer] for question in questions)
