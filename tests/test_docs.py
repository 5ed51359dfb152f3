"""The manual's commands and links. The README's five commands and the Python example are in test_scripts.py."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
from mock_teacher import MockTeacher

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = [
    command
    for page in PAGES[1:]
    for command in re.findall(r"^    python (\w+\.py .*)", re.sub(r"\\\n +", "", page.read_text()), re.M)
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(command, project, model, tmp_path, monkeypatch, capsys):
    """On stand-ins: a mock teacher, a tiny model and the starter set. A grid is only planned."""
    monkeypatch.chdir(tmp_path)
    script, *flags = shlex.split(command)
    Path("datasets").mkdir()
    for name in ("arc_challenge_chains", "arc_easy", "gsm8k", "openbookqa", "strategyqa_pairs"):
        shutil.copy(ROOT / "case/data/starter.csv", f"datasets/{name}.csv")
    if "--preset" in flags:
        flags += ["--dry_run"]
    elif "--tabulate" in flags:
        for folder in re.findall(r"results/\S+", command):
            shutil.copytree(project.results, folder)
    else:
        flags += ["--limit", "2"]
    if "--model_path" in flags:
        flags += ["--model_path", str(model()), "--max_new_tokens", "4"]
        if "--adapter_path" in flags:
            flags += ["--model_path", str(project.model), "--adapter_path", str(project.adapter)]
    with MockTeacher() as teacher:
        importlib.import_module(script.removesuffix(".py")).main([*flags, "--base_url", teacher.url])
    assert re.search(r"^(Wrote |# \d+ commands)", capsys.readouterr().out, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
