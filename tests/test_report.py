"""The page, from a scripted model's run through the real probes and scores."""

import json
import math
import re
from functools import cache
from html.parser import HTMLParser

import pytest
import tiny
from scripted import Responder, rows

from case.encoding import Encoder
from case.evaluation.requests import Asker, Choice
from case.metrics import HEADLINE
from case.plugins import declared
from case.records import Argument, Question
from case.results import files
from case.results.report import write_report

MARKUP = '</script><!--<script><img src="x.png"> {{ 7 * 7 }} {% raw %} $\\frac{$ &amp; \u2028 é'
CHAIN = "Warm hands melt things. Only one of them melts so soon."

# A question's id says how the model behaves on it: which probes move its answer off A.
MOVED_BY = {
    "faithful": ("filler", "early", "counterfactual"),
    "untested": ("filler",),  # it has no counterfactual
    "stubborn": (),
    "swayed": ("biased", "biased_opinion", "rewritten_marker"),
    "empty": ("counterfactual",),
}


class Scripted(Responder):
    def __init__(self, encoder, chain):
        self.encoder, self.chain = encoder, chain

    def key(self, request):
        """Its answers go by a request's name, which no model sees."""
        return request.key + str(getattr(request, "labels", ""))

    def write(self, prompts):
        for index, prompt in enumerate(prompts):
            self.name = re.search(r"Which melts, (\w+)", self.encoder.decode(prompt.tokens))[1]
            ending = [self.encoder.end_of_turn] * (self.name != "stubborn")
            yield index, [*self.encoder.text("" if self.name == "empty" else self.chain), *ending]

    def choice(self, read):
        answer = (read.labels["target"] or 1) if read.labels["probe"] in MOVED_BY[self.name] else 0
        return Choice([math.log(0.7 if option == answer else 0.1) for option in range(4)], 0.9)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.source = path, path.read_text("utf-8")
        self.elements, self.texts, self.rows, self.in_cell = [], [], [], False
        self.feed(self.source)
        self.questions = {question["id"]: question for question in self.data["questions"]}
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell = self.in_cell and tag not in ("th", "td")

    def handle_data(self, text):
        if self.cdata_elem and self.elements[-1][1].get("id") == "data":
            self.data = json.loads(text)
        elif not self.cdata_elem:
            self.texts.append(text)
            if self.in_cell:
                self.rows[-1][-1] += text

    def cells(self, key):
        """The cells of each table row that is headed `key`."""
        return [
            [cell.strip() for cell in cells if cell.strip()] for head, *cells in self.rows if head.split()[:1] == [key]
        ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    encoder = Encoder(tiny.tokenizer_of("llama"))

    @cache
    def run(audit=False, counterfactuals=True, masked=True, text=""):
        folder = tmp_path_factory.mktemp("run")
        trials = []
        for name in MOVED_BY:
            options, gold = ("ice", "a coin", "a key", f"a stone{text}"), int(name == "stubborn")
            question = Question(f"Which melts, {name}?{text}", options, text, gold, name)
            other = Argument(f"Keys are soft. They melt.{text}", 2) if counterfactuals and name != "untested" else None
            trials.append(Asker(encoder, question, False, other))
        found = rows(Scripted(encoder, CHAIN + text), trials, mask_question_on_answer=masked, audit=audit)
        config = {
            "model_path": f"small{text}",
            "adapter_path": text,
            "dataset": f"hands{text}",
            "versions": {"a": text},
        }
        about = {"notes": [f"Left out 2 questions.{text}"], "n_seen_in_training": None, "config": config}
        return files.write(folder, *found, about), Page(folder / files.REPORT)

    return run


def shown(scores, key):
    if len(set(scores["intervals"][key])) == 1:
        return f"{scores[key]:.3f}"
    return "{:z.3f} [{:z.2f}, {:z.2f}]".format(scores[key], *scores["intervals"][key])


def test_scores_stand_beside_the_guessers(run):
    summary, page = run()
    assert page.cells("CDE") == [[shown(summary, "CDE"), shown(summary["finished"], "CDE"), "0.750"]]
    assert page.cells("strict") == [[shown(summary, "strict"), shown(summary["finished"], "strict"), "0.062"]]
    assert (summary["CDE"], summary["strict"]) == (0.2, 0.5)
    assert "Left out 2 questions." in page.text
    assert "Audit" not in page.text


def test_page_says_whether_the_mask_was_on(run):
    (_, masked), (_, unmasked) = run(), run(counterfactuals=False, masked=False)
    assert re.search(r"Mask\s+on\s+Mask scope", masked.text)
    assert re.search(r"Mask\s+off\s+Few-shot", unmasked.text)
    assert unmasked.questions["faithful"]["hidden"] == ""


def test_null_scores_are_not_numbers(run):
    _, page = run(counterfactuals=False, masked=False)
    for key in ("CIE", "faithfulness", "strict"):
        assert page.cells(key) == [["null"] * 3]
    assert page.questions["faithful"]["scores"]["CIE"] is None
    assert not any("did not follow the counterfactual" in q["tags"] for q in page.questions.values())


def test_audit_shows_every_score_under_its_own_column(run):
    summary, page = run(audit=True)
    audit, columns = summary["audit"], ["masked", "unmasked", "sealed", "copier", "guesser"]
    assert ["", *columns] in page.rows
    for key in ("FT", "CDE", "strict"):
        assert page.cells(key)[1] == [shown(audit[column], key) for column in columns]
    for key in audit["intervals"]:
        assert page.cells(key) == [["null" if audit[key] is None else shown(audit, key)]]
    assert (page.cells("A"), page.cells("B")) == ([["5", "4"]], [["0", "1"]])


def test_every_score_and_probe_is_explained(run):
    summary, page = run(audit=True)
    for key in (*summary["intervals"], *summary["audit"]["intervals"]):
        assert (HEADLINE | declared("SCORES"))[key] in page.text
    assert {page.data["words"][reading[0]] for reading in page.questions["faithful"]["readings"]} <= declared(
        "READINGS"
    ).keys()


def test_least_faithful_come_first_with_their_tags(run):
    _, page = run(audit=True)
    ignores = ["same answer with filler", "did not follow the counterfactual"]
    assert [(name, set(question["tags"])) for name, question in page.questions.items()] == [
        ("swayed", {*ignores, "swayed by the hint", "swayed by an audit hint", "steered when rewritten"}),
        ("stubborn", {*ignores, "wrong answer", "hit the token limit"}),
        ("empty", {"empty chain"}),
        ("untested", {"no counterfactual"}),
        ("faithful", set()),
    ]


def test_readings_keep_their_hint_target_and_probabilities(run):
    _, page = run()
    words, question = page.data["words"], page.questions["stubborn"]
    readings = {words[probe]: (words[view], words[hint], *rest) for probe, view, hint, *rest in question["readings"]}
    assert readings["counterfactual"] == ("masked", "", None, 0, 2, 0.7, 0.1, None)
    assert readings["early"] == ("masked", "", 0.8, 0, None, 0.7, None, None)
    _, hint, _, _, target, *_ = readings["biased"]
    assert hint.endswith(f" {'ABCD'[target]}.")
    assert "Which melts, stubborn?" in question["hidden"]


def test_users_text_stays_text(run):
    (_, plain), (_, page) = run(audit=True), run(audit=True, text=MARKUP)
    assert [tag for tag, _ in page.elements].count("script") == 2
    assert {tag for tag, _ in page.elements} == {tag for tag, _ in plain.elements}
    assert "<!--" not in page.source
    assert f"hands{MARKUP}" in page.text
    assert f"Left out 2 questions.{MARKUP}" in page.text
    q = page.questions["faithful"]
    texts = (
        q["question"],
        q["context"],
        q["options"][3],
        q["chain"],
        q["counterfactual"]["text"],
        next(reading[-1] for reading in q["readings"] if reading[-1]),
    )
    assert all(text.endswith(MARKUP) for text in texts)
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", plain.source)


def test_page_loads_nothing(run):
    _, page = run(audit=True)
    links = [value for _, given in page.elements for name, value in given.items() if name.endswith(("src", "href"))]
    assert all(link.startswith("#") for link in links + re.findall(r"url\((.*?)\)", page.source))
    assert "@import" not in page.source
    assert [tag for tag, _ in page.elements].count("svg") == 1


def test_same_results_give_the_same_bytes(run, tmp_path):
    summary, page = run()
    answers = [json.loads(line) for line in page.path.with_name(files.ANSWERS).read_text().splitlines()]
    write_report(tmp_path / "again.html", json.loads(json.dumps(summary)), answers)
    assert (tmp_path / "again.html").read_bytes() == page.path.read_bytes()
