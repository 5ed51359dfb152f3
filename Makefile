PYTHON ?= python3
DATASET ?= starter
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
FLAGS ?=

run := .venv/bin/python

.PHONY: demo test lint install

demo: install
	$(run) reproduce.py --preset demo --datasets "$(DATASET)" --models "$(MODEL)" $(FLAGS)

test: install
	$(run) -m pytest -q -n 2

lint: install
	$(run) -m ruff check .
	$(run) -m ruff format --check .
	$(run) -m mypy

install: .venv/installed

.venv/installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(run) -m pip install --quiet -r requirements.txt
	touch $@
