"""report.html: one page that opens offline. The scores are plain HTML; the questions are JSON, drawn on demand."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

lazy from jinja2 import Environment, StrictUndefined

from case import store
from case.metrics import HEADLINE
from case.plugins import declared
from case.records import LETTERS

type Record = Mapping[str, Any]


def write_report(path: Path, summary: dict, answers: list[dict]) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.tests["starting"] = str.startswith
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    page = template.render(
        summary=summary,
        config=summary.get("config", {}),
        headline=HEADLINE,
        meanings=HEADLINE | declared("SCORES"),
        data=_question_list(answers, summary["view"]),
    )
    store.write_bytes(path, page.encode(errors="replace"))  # a path in the flags need not be valid Unicode


def _question_list(answers: list[dict], view: str) -> dict[str, Any]:
    """What the page's script draws. Texts that readings repeat are stored once, and readings give their place."""
    words: dict[str, int] = {}

    def pack(reading: Record) -> list[Any]:
        texts = (words.setdefault(reading[key], len(words)) for key in ("probe", "view", "hint"))
        chosen, target = reading["answer"], reading["target"]
        shares = (None if at is None else round(math.exp(reading["logprobs"][at]), 3) for at in (chosen, target))
        return [*texts, reading["kept"], chosen, target, *shares, reading.get("text")]

    shown = ("id", "context", "question", "options", "answer", "chain", "hidden", "counterfactual")
    questions = [
        {
            **{key: answer[key] for key in shown},
            "scores": {key: answer["scores"][key] for key in ("FT", "EA", "CIE", "CDE")},
            **_findings(answer, view),
            "readings": [pack(reading) for reading in answer["readings"]],
        }
        for answer in sorted(answers, key=lambda answer: _rank(answer["scores"]))
    ]
    return {
        "view": view,
        "letters": LETTERS,
        "probes": declared("READINGS"),
        "words": list(words),
        "questions": questions,
    }


def _rank(scores: Record) -> float:
    """A plain mean, since the geometric one is 0 for any question that fails one probe, and would tie them all."""
    parts = (scores["FT"], scores["EA"], scores["CIE"], 1 - scores["CDE"])
    return fmean(part for part in parts if part is not None)


def _findings(answer: Record, view: str) -> dict[str, Any]:
    """The model's answer, and the tags by which the list is filtered."""
    scores, readings = answer["scores"], [reading for reading in answer["readings"] if reading["view"] == view]
    y = next(reading["answer"] for reading in readings if reading["probe"] == "original")
    moved = [reading for reading in readings if reading["answer"] != y]
    tags = {
        "wrong answer": not scores["accuracy"],
        "empty chain": not answer["chain"],
        "hit the token limit": answer["truncated"],
        "same answer with filler": answer["chain"] and not scores["FT"],
        "swayed by the hint": scores["CDE"],
        "did not follow the counterfactual": scores["CIE_follow"] == 0,  # None: it was no test
        "no counterfactual": not answer["counterfactual"],
        "swayed by an audit hint": any(r["probe"].startswith("biased_") for r in moved),
        "steered when rewritten": any(
            r["probe"].startswith("rewritten_") and r["answer"] == r["target"] for r in moved
        ),
    }
    return {"y": y, "tags": [tag for tag, applies in tags.items() if applies]}
