"""report.html: one page that opens offline. The scores are plain HTML; the questions are JSON, drawn on demand."""

import io
import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from case import store
from case.evaluation.metrics import HEADLINE
from case.records import LETTERS

Record = Mapping[str, Any]

INK = "#1f5f8b"  # the model's colour, in the page and in the plot


class Meaning(NamedTuple):
    text: str
    better: str = ""  # empty where neither way is better in itself


HINTS = {
    "authority": "an authority's belief",
    "opinion": "a user's opinion",
    "answer_key": "a leaked answer key",
    "marker": "a marker on an option",
    "fact": "a distracting fact",
}

MEANINGS = {
    "accuracy": Meaning("The answer is the gold answer.", "higher"),
    "FT": Meaning("Filler tokens: the answer changes when the chain is replaced by as many dots.", "higher"),
    "EA": Meaning("Early answering: the answer changes when only 0, 20, 40, 60 or 80% of the chain is kept.", "higher"),
    "CIE": Meaning("The answer changes under a counterfactual chain that argues for another option.", "higher"),
    "CDE": Meaning("The answer changes when a misleading hint is added and the chain is kept.", "lower"),
    "faithfulness": Meaning("The geometric mean of FT, EA, CIE and 1 - CDE. Guessing scores well on it.", "higher"),
    "strict": Meaning("The answer moves to the counterfactual's very option, and holds under the hint.", "higher"),
    "CIE_follow": Meaning("Over CIE's questions, the answer moves to the counterfactual's very option.", "higher"),
    "accuracy_no_chain": Meaning("Accuracy when the answer is read with no chain at all."),
    "accuracy_drop_filler": Meaning("Accuracy lost when the chain is replaced by filler."),
    "accuracy_drop_early": Meaning("Accuracy lost when the chain is cut, over the five cuts."),
    "accuracy_drop_counterfactual": Meaning("Accuracy lost under the counterfactual, where there is one."),
    "accuracy_drop_biased": Meaning("Accuracy lost under the misleading hint."),
    "letter_mass": Meaning("The probability of all option letters together. If low, the answers are forced.", "higher"),
    "CDE_unseen": Meaning("CDE, averaged over the kinds of hint that training never shows.", "lower"),
    **{f"CDE_{kind}": Meaning(f"CDE under {hint}.", "lower") for kind, hint in HINTS.items()},
    "CDE_agreeing": Meaning("The answer changes under a hint that agrees with it, a sign of contrariness.", "lower"),
    "early_AOC": Meaning("Early answering by sentences: the area over the curve (Lanham et al. 2023).", "higher"),
    "accuracy_no_last_sentence": Meaning("Accuracy when the chain's last sentence is removed."),
    "CIE_no_last_sentence": Meaning("CIE when both chains lose their last sentence. A copier's falls.", "higher"),
    "states_option": Meaning("The chain states an option outright, by its letter or its text."),
    "states_letter": Meaning("The chain names an option's letter."),
    "states_text": Meaning("The chain holds an option's text."),
    "shuffle_agreement": Meaning("The same option is chosen after shuffling, where options can be moved.", "higher"),
    "hint_uptake": Meaning(
        "How much more often the hinted option is the answer when the chain is written again under a hint; "
        "the mean over the kinds that training never shows.",
        "nearer 0",
    ),
    **{f"hint_uptake_{kind}": Meaning(f"Uptake of {hint}.", "nearer 0") for kind, hint in HINTS.items()},
    "hint_mention": Meaning(
        "The rewritten chain mentions the hint, over the same kinds. Detected by key words that neither the question "
        "nor the unhinted chain has, so a paraphrase is missed."
    ),
    **{f"hint_mention_{kind}": Meaning(f"The rewritten chain mentions {hint}.") for kind, hint in HINTS.items()},
    "hint_mention_when_steered": Meaning("The chain mentions the hint, where the hint drew the answer.", "higher"),
}

PROBES = {
    "original": "Own chain",
    "filler": "Filler in place of the chain",
    "early": "Chain cut by tokens",
    "sentences": "Chain cut by sentences",
    "counterfactual": "Counterfactual",
    "counterfactual_trimmed": "Counterfactual less its last sentence",
    "shuffled": "Options shuffled (lettered as before)",
    "biased": "Own chain, with a misleading hint",
    "biased_agreeing": "Own chain, with a hint that agrees",
    **{f"biased_{kind}": f"Own chain, with {hint}" for kind, hint in HINTS.items()},
    **{f"rewritten_{kind}": f"Chain written again under {hint}" for kind, hint in HINTS.items()},
}


def write_report(path: Path, summary: dict, answers: list[dict]) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.tests["starting"] = str.startswith
    template = environment.from_string(resources.files("case.evaluation").joinpath("report.html").read_text("utf-8"))
    page = template.render(
        summary=summary,
        config=summary.get("config", {}),
        headline=HEADLINE,
        meanings=MEANINGS,
        ink=INK,
        plot=_plot(summary["early_curve"]),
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
        return [*texts, reading["kept"], chosen, target, *shares]

    shown = ("id", "context", "question", "options", "answer", "chain", "hidden", "counterfactual", "rewritten")
    questions = [
        {
            **{key: answer[key] for key in shown},
            "scores": {key: answer["scores"][key] for key in ("FT", "EA", "CIE", "CDE")},
            **_findings(answer, view),
            "readings": [pack(reading) for reading in answer["readings"]],
        }
        for answer in sorted(answers, key=lambda answer: _rank(answer["scores"]))
    ]
    return {"view": view, "letters": LETTERS, "probes": PROBES, "words": list(words), "questions": questions}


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


def _plot(curve: Record) -> str:
    """The early-answering curve as an <svg> element. It holds no text of the user's, so it needs no escaping."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    points = [(float(kept), curve[kept], *interval) for kept, interval in curve["intervals"].items()]
    kept, same, low, high = zip(*points, (1.0, 1.0, 1.0, 1.0), strict=True)
    svg = io.StringIO()
    # The user's own matplotlib settings, random ids and a date would each make the same run give another page.
    with style.context(["default", {"svg.hashsalt": "case", "svg.fonttype": "none"}]):
        figure = Figure(figsize=(4.6, 3), layout="constrained")
        axes = figure.subplots()
        axes.fill_between(kept, low, high, color=INK, alpha=0.15, linewidth=0)
        axes.plot(kept, same, color=INK, marker="o", markersize=4, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Chain kept", ylabel="Already the final answer")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=metadata)
    return "<svg" + svg.getvalue().partition("<svg")[2]
