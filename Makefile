PYTHON ?= python3
DATASET ?= starter
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
TEACHER ?= --teacher evidence
FLAGS ?=

run := .venv/bin/python
name := demo_$(basename $(notdir $(patsubst %/,%,$(DATASET))))
stages := generated_data/$(name)
results := results/$(name)
data := --dataset_path "$(DATASET)" $(FLAGS)
chains := --limit 320 --cleaned_reasoning_path $(stages)/cot.pkl
scoring := $(data) --limit 100 --model_path "$(MODEL)" --counterfactual_path $(stages)/counterfactual.pkl \
	--use_few_shot --max_new_tokens 128

.PHONY: demo test lint install

demo: install
	$(run) build_cot_answers.py $(data) --limit 320 $(TEACHER) --output_path $(stages)/cot.pkl
	$(run) build_counterfactual.py $(data) $(chains) $(TEACHER) --output_path $(stages)/counterfactual.pkl
	$(run) build_biased_questions.py $(data) $(chains) --output_path $(stages)/biased.pkl
	$(run) CASE_train.py $(data) $(chains) --model_path "$(MODEL)" --output_dir $(results)/adapter \
		--counterfactual_path $(stages)/counterfactual.pkl --biased_questions_path $(stages)/biased.pkl \
		--enable_stage1_answer_only_qbody_mask_data \
		--loss_reduction term --learning_rate 5e-4 --batch_size 2 --epochs 1
	$(run) CASE_test.py $(scoring) --save_dir $(results)/untuned
	$(run) CASE_test.py $(scoring) --save_dir $(results)/CASE --adapter_path $(results)/adapter --mask_question_on_answer
	$(run) -m case.evaluation.compare $(results)/untuned $(results)/CASE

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
