"""The weights and tokens that are scored are those that the user named."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import safetensors.torch
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from project import assert_same_adapter, assert_same_results, lines
from test_format1 import STORED
from transformers import AutoModelForCausalLM, AutoTokenizer

import case
from case.encoding import Encoder
from case.model.loading import Checkpoint
from case.records import CaseError

DAMAGE = {"zeroed": lambda data: data[:-3000] + bytes(1000) + data[-2000:], "cut": lambda data: data[:-3000]}


def damaged(source, folder, how):
    weights = shutil.copytree(source, folder) / "adapter_model.safetensors"
    weights.write_bytes(DAMAGE[how](weights.read_bytes()))
    return folder


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("flags", ["", "--overwrite"])
def test_a_damaged_adapter_is_refused_and_then_trained_again(project, tmp_path, how, flags):
    folder = damaged(project.adapter, tmp_path / "adapter", how)
    with pytest.raises(CaseError, match="damaged"):
        project.test(tmp_path / "out", f"--adapter_path {folder}")
    assert_same_adapter(project.train(folder, flags), project.adapter, 0)


def test_a_zeroed_adapter_of_format_1_is_refused_though_it_has_no_checksum(tmp_path):
    with pytest.raises(CaseError, match="damaged"):
        case.Model(STORED / "model", damaged(STORED / "adapter", tmp_path / "adapter", "zeroed"))


def test_overwrite_mends_a_damaged_training_record(project, tmp_path):
    folder = shutil.copytree(project.adapter, tmp_path / "adapter")
    (folder / "training.json").write_text("{")
    assert_same_adapter(project.train(folder, "--overwrite"), project.adapter, 0)


def foreign(model, folder, targets, **saving):
    torch.manual_seed(0)
    net = get_peft_model(
        AutoModelForCausalLM.from_pretrained(model), LoraConfig(target_modules=targets, init_lora_weights=False)
    )
    net.save_pretrained(folder, **saving)
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-4), ("bfloat16", 0.2)])
def test_lora_on_the_output_layer_counts(project, tmp_path, embeddings, dtype, rounding):
    adapter = foreign(project.model, tmp_path / "adapter", ["lm_head"], save_embedding_layers=embeddings)
    project.test(tmp_path / "out", f"--adapter_path {adapter} --limit 1 --dump_probes --engine tree --dtype {dtype}")
    net = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(project.model), adapter)
    for row in lines(tmp_path / "out/probes.jsonl"):
        logits = net(input_ids=torch.tensor([row["input_ids"]])).logits[0, -1, row["option_token_ids"]]
        assert row["option_logprobs"] == pytest.approx(logits.log_softmax(-1).tolist(), abs=rounding)


def test_adapter_files_in_a_model_s_folder_leave_the_untuned_model_untuned(project, tmp_path):
    mixed = foreign(project.model, shutil.copytree(project.model, tmp_path / "model"), ["v_proj"])
    project.test(tmp_path / "mixed", f"--model_path {mixed} --limit 1")
    project.test(tmp_path / "clean", "--limit 1")
    assert_same_results(tmp_path / "mixed", tmp_path / "clean")


@pytest.mark.parametrize("as_file", [True, False])
def test_an_adapter_s_own_chat_template_is_used(project, tmp_path, as_file):
    adapter, tokenizer = (
        foreign(project.model, tmp_path / "adapter", ["v_proj"]),
        AutoTokenizer.from_pretrained(project.model),
    )
    tokenizer.chat_template = "Hello." + tokenizer.chat_template
    tokenizer.save_pretrained(adapter, save_jinja_files=as_file)
    project.test(tmp_path / "out", f"--adapter_path {adapter} --limit 1 --dump_probes")
    assert lines(tmp_path / "out/probes.jsonl")[0]["text"].startswith("Hello.")


def test_a_model_that_was_saved_in_4_bits_is_recorded_so(project, tmp_path):
    Checkpoint(project.model).load("float32", True).save_pretrained(tmp_path / "model")
    AutoTokenizer.from_pretrained(project.model).save_pretrained(tmp_path / "model")
    config = project.test(tmp_path / "out", f"--model_path {tmp_path}/model --limit 1")["config"]
    record = json.loads(
        (project.train(tmp_path / "lora", f"--model_path {tmp_path}/model") / "training.json").read_text()
    )
    assert config["use_4bit"] and config["settings"]["use_4bit"] and record["config"]["use_4bit"]


def sharded(model, folder, change):
    """Under other names than model-00001-of-00002, with one value changed far from any tensor's start."""
    weights = safetensors.torch.load_file(shutil.copytree(model, folder) / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][50, 7] += change
    (folder / "model.safetensors").unlink()
    shards = {name: f"part{number % 2}.safetensors" for number, name in enumerate(weights)}
    for file in set(shards.values()):
        safetensors.torch.save_file(
            {n: w for n, w in weights.items() if shards[n] == file}, folder / file, {"format": "pt"}
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return folder


def test_a_model_is_known_by_all_its_weights_however_they_are_stored(project, tmp_path):
    same, other = (sharded(project.model, tmp_path / name, change) for name, change in (("same", 0), ("other", 0.1)))
    assert project.test(tmp_path / "a", f"--model_path {same} --adapter_path {project.adapter} --limit 1")["n"] == 1
    adapter = project.train(tmp_path / "lora", f"--model_path {same} --epochs 1")
    with pytest.raises(CaseError, match="another base model"):
        project.test(tmp_path / "b", f"--model_path {other} --adapter_path {adapter} --limit 1")


def test_two_fine_tunes_that_differ_in_one_value_do_not_pass_for_one(project, tmp_path):
    path = shutil.copytree(project.model, tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load_file(path)
    weights["model.layers.1.mlp.up_proj.weight"][50, 7] += 0.1
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    with pytest.raises(CaseError, match="another base model"):
        case.Model(path.parent, project.adapter)


@pytest.mark.parametrize("template", ["glm4moe", "glm4_7", "glm5"])
def test_where_the_next_role_ends_a_turn_that_is_the_stop_token(template):
    tokenizer = tiny.tokenizer_of("qwen3")
    tokenizer.add_special_tokens(
        {"additional_special_tokens": ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>"]}
    )
    tokenizer.chat_template = (Path(find_spec("trl").origin).parent / f"chat_templates/{template}.jinja").read_text()
    encoder = Encoder(tokenizer)
    assert encoder.decode([encoder.end_of_turn]) == "<|user|>" and encoder.text("\n")[0] not in encoder.stop_tokens


@pytest.mark.parametrize("thinking", ["", "--thinking"])
def test_a_chain_and_its_cue_have_the_tokens_that_the_tokenizer_would_give_them(project, tmp_path, thinking):
    tokenizer = AutoTokenizer.from_pretrained(project.model)
    adapter = project.train(tmp_path / "lora", f"{thinking} --dump_examples --epochs 1")
    project.test(tmp_path / "out", f"--adapter_path {adapter} --dump_probes --limit 2")
    ends = [row["input_ids"][-12:] for row in lines(adapter / "examples.jsonl")]
    ends += [row["input_ids"][-12:] for row in lines(tmp_path / "out/probes.jsonl") if row["probe"] == "counterfactual"]
    (joined,) = tokenizer.encode(".\n")
    assert all(joined in tokens for tokens in ends)
