"""Work is split to fit the memory budget, and no split changes a result."""

from dataclasses import replace

import pytest
import torch
from test_equality import MASKED, backpropagate, flat_greedy, generate, gradients, probe_groups, training_groups
from tiny import QUESTIONS, load

from case.engines.tree import layers
from case.engines.tree.engine import TreeEngine
from case.engines.tree.layout import grow
from case.model import device
from case.model.loading import Checkpoint


def pass_sizes(engine, monkeypatch):
    sizes, forward = [], engine.forward
    monkeypatch.setattr(engine, "forward", lambda tokens, *rest: sizes.append(len(tokens)) or forward(tokens, *rest))
    return sizes


@pytest.mark.parametrize("free_form", [False, True])
def test_a_question_s_probes_are_split_to_fit(model, monkeypatch, free_form):
    engine, encoder = load(model())
    group = [replace(read, letters=(), longest=3) if free_form else read for read in probe_groups(encoder, MASKED)[-1]]
    engine.head(group[0].branch)
    engine.budget, sizes = 10**6, pass_sizes(engine, monkeypatch)
    whole, tokens = engine.read([group]), max(sizes)
    sizes.clear()
    engine.budget, engine.most_tokens = 100, 200
    for ours, theirs in zip(engine.read([group]), whole, strict=True):
        assert ours.tokens == theirs.tokens and ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    assert max(sizes) < tokens / 2


def test_an_example_that_does_not_fit_is_recomputed(model, capsys):
    engine, encoder = load(model(), lora=True)
    groups = training_groups(encoder)
    loss, wanted = backpropagate(engine, groups, "term"), gradients(engine)
    engine.make_room(engine.most_tokens)
    assert not engine.net.is_activation_checkpointing
    engine.make_room(engine.most_tokens + 1)
    assert engine.net.is_activation_checkpointing and "recomputed" in capsys.readouterr().out
    engine.budget = 50
    assert backpropagate(engine, groups, "term") == pytest.approx(loss, abs=1e-4)
    assert all((ours - one).norm() < 1e-4 * one.norm() for ours, one in zip(gradients(engine), wanted, strict=True))


def test_a_hinted_probe_shares_the_options_copy(model):
    reads = {read.labels["probe"]: read.branch for read in probe_groups(load(model())[1], MASKED)[2]}
    pair = [reads["original"], reads["biased"]]
    copied = len(grow(pair).tokens) - len(grow([replace(one, reread=()) for one in pair]).tokens)
    assert copied == len({(at, one.tokens[at]) for one in pair for at in one.reread}) < 2 * len(pair[0].reread)


def test_nf4_weights_are_unpacked_only_where_there_is_room(model, monkeypatch):
    roomy, encoder = load(model("r1"), four_bit=True)
    monkeypatch.setattr(layers, "free_memory", lambda _: 0)
    cramped, _ = load(model("r1"), four_bit=True)
    assert [sum(type(one).__name__ == "Linear4bit" for one in e._forwards) for e in (roomy, cramped)] == [2 * 7, 0]
    groups = probe_groups(encoder, MASKED)[:2]
    for ours, theirs in zip(roomy.read(groups), cramped.read(groups), strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


def test_with_no_room_decoding_copies_no_weights(model, monkeypatch):
    monkeypatch.setattr(layers, "free_memory", lambda _: 0)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda *_: pytest.fail("a weight was packed"))
    engine, encoder = load(model("r1"))
    prompts = [encoder.prompt(question).tokens for question in QUESTIONS]
    written = dict(generate(engine, prompts, 9, lambda *_: False))
    assert written == {index: flat_greedy(engine, prompt, 9) for index, prompt in enumerate(prompts)}


@pytest.mark.skipif(
    device.pick_device().type != "cpu" or torch.backends.quantized.engine != "x86", reason="needs FBGEMM on a CPU"
)
def test_only_weights_that_fit_16_bits_are_halved_and_no_reading_moves(model, monkeypatch):
    checkpoint = Checkpoint(model("r1"))
    net, encoder = checkpoint.load("float32"), checkpoint.encoder()
    exact, huge = (layer.mlp.up_proj for layer in net.get_decoder().layers)
    kept = exact.weight.clone()
    net.to(torch.bfloat16).float()
    exact.weight.copy_(kept)
    huge.weight[0, 0] = 2.0**17  # past float16's range
    linear = [layer for layer in net.modules() if isinstance(layer, torch.nn.Linear)]
    assert [layer for layer in linear if not layers._halved(layer)] == [exact, huge]
    huge.weight[0, 0] = 0

    engine, groups = TreeEngine(net), probe_groups(encoder, MASKED)[:2]
    assert sum(isinstance(engine._forwards[layer], layers._PackedLinear) for layer in linear) == 1
    prompts = [encoder.prompt(question).tokens for question in QUESTIONS]
    written, choices = dict(generate(engine, prompts, 9, lambda *_: False)), engine.read(groups)
    assert written == {index: flat_greedy(engine, prompt, 9) for index, prompt in enumerate(prompts)}
    with engine.flat() as flat:
        for ours, theirs in zip(choices, flat.read(groups), strict=True):
            assert ours.logprobs == pytest.approx(theirs.logprobs, abs=2e-5)

    engine.hook(False)
    monkeypatch.setattr(layers, "free_memory", lambda _: 10**9)
    cramped = TreeEngine(net)
    assert all(isinstance(cramped._forwards[layer], layers._PackedLinear) for layer in linear)


def test_max_memory_caps_what_counts_as_free():
    where = device.pick_device()
    try:
        device.limit_memory(2)
        assert device.free_memory(where) < 2e9
    finally:
        device.limit_memory(None)
    assert device.free_memory(where) > 2e9
