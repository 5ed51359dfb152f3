"""The tree against the flat computation. These run on the GPU where there is one."""

import threading
from dataclasses import replace
from functools import partial
from itertools import chain

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import requests
from tiny import QUESTIONS, load

from case.engines.flat import FlatEngine
from case.engines.selfcheck import choose_engine, self_check
from case.engines.tree import decoding
from case.engines.tree.attention import Cached, Scoring, TreeAttention
from case.engines.tree.layout import grow
from case.evaluation.chains import Chain
from case.evaluation.probing import probes
from case.evaluation.requests import Asker, Choice, together
from case.loss import selective_loss
from case.mask import SCOPES, Mask
from case.mixture import Material, mixture
from case.model.processes import World
from case.records import Argument, Branch, CaseError, Prompt, shared_length
from case.training.step import Backpropagation

UNMASKED, MASKED = None, Mask()
CHAIN = "Dough rises because yeast gives off gas. So it is warm."


def reads_of(ask, chain):
    ask = replace(ask, chain=Chain(tuple(chain), "some"))
    asked = requests(together(probe.run(ask) for probe in probes("always")), Choice([0.0], 1.0))
    return list({id(read): read for read in asked}.values())


def probe_groups(encoder, mask, few_shot=True):
    """The chains go from empty to several blocks long."""
    return [
        reads_of(
            Asker(encoder, q, few_shot, Argument("Dough rises in the cold.", q.wrong_options[0]), mask=mask),
            encoder.text(" ".join([CHAIN] * (n * n))),
        )
        for n, q in enumerate(QUESTIONS)
    ]


def flat_logits(flat, branch):
    return flat.states([branch], [range(len(branch.tokens))])


def generate(engine, prompts, limit, finished, rows=None):
    """What all prompts begin with is their head."""
    head = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
    return engine.write([Prompt(tokens, range(head, len(tokens))) for tokens in prompts], limit, finished, rows)


def backpropagate(engine, groups, reduction):
    return Backpropagation(engine, partial(selective_loss, reduction=reduction), World())(groups)["loss"]


def training_groups(encoder):
    return [
        mixture(
            Material(
                encoder,
                q,
                Argument(" ".join([CHAIN] * (1 + n * n)), q.answer),
                Argument("Dough rises in the cold.", q.wrong_options[0]) if n != 1 else None,
                Argument("An expert says so.", q.wrong_options[0]),
                True,
            )
        )
        for n, q in enumerate(QUESTIONS)
    ]


def flat_loss(engine, groups, reduction):
    """(loss, gradients) from the dumped rows and transformers' own loss."""
    rows = [example.flat() for examples in groups for example in examples]
    counts = [sum(label != -100 for label in row["labels"]) for row in rows]
    loss = 0
    with engine.flat():
        net = engine.net
        for row, count in zip(rows, counts, strict=True):
            alike = [
                n for n, other in zip(counts, rows, strict=True) if reduction == "token" or other["kind"] == row["kind"]
            ]
            ids, labels = engine.tensor([row["input_ids"]]), engine.tensor([row["labels"]])
            loss += net(input_ids=ids, labels=labels, use_cache=False).loss * count / sum(alike)
        return loss.item(), torch.autograd.grad(loss, [w for w in net.parameters() if w.requires_grad])


def gradients(engine):
    return [weight.grad for weight in engine.net.parameters() if weight.requires_grad]


def flat_greedy(engine, prompt, count):
    with engine.flat():
        net, ids = engine.net, engine.tensor([prompt])
        options = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": None, "max_new_tokens": count}
        return net.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


@pytest.mark.parametrize("view", [UNMASKED, MASKED, *(Mask(scope, 0.5) for scope in SCOPES)])
def test_option_logprobs(family, view):
    engine, encoder = load(*family)
    groups = probe_groups(encoder, view)
    with engine.flat() as plain:
        flat = [flat_logits(plain, p.branch)[-1].log_softmax(-1)[list(p.letters)].cpu() for p in chain(*groups)]
        found = [plain.read(groups)]
    for engine.budget in (1, 700, 100_000):
        found.append(engine.read(groups))
    for choices in found:
        for choice, wanted in zip(choices, flat, strict=True):
            assert choice.logprobs == pytest.approx(wanted.log_softmax(-1).tolist(), abs=1e-4)
            assert choice.mass == pytest.approx(wanted.exp().sum().item(), rel=1e-3)


@pytest.mark.parametrize("few_shot", [False, True])
def test_greedy_chains(family, few_shot):
    engine, encoder = load(*family)
    prompts = [encoder.prompt(question, few_shot).tokens for question in QUESTIONS]
    lengths = [40, 3, 21, 1, 33]  # rows end at different times, so they are moved and refilled
    flat = [flat_greedy(engine, prompt, length) for prompt, length in zip(prompts, lengths, strict=True)]
    assert len({tuple(tokens) for tokens in flat}) == len(prompts)
    for rows in (1, 2, 4, 5):
        written = dict(generate(engine, prompts, 40, lambda index, new: len(new) >= lengths[index], rows))
        assert [written[index][:length] for index, length in enumerate(lengths)] == flat
    with engine.flat() as plain:
        written = dict(generate(plain, prompts, 40, lambda index, new: len(new) >= lengths[index], 3))
    assert [written[index] for index in range(len(prompts))] == flat


def test_greedy_chains_where_no_heads_share_keys(model):
    engine, encoder = load(model(num_key_value_heads=4, head_dim=64))  # wide, so that the rows go in several parts
    prompts = [(number + 5, *encoder.prompt(q, few_shot=True).tokens[-200:]) for number, q in enumerate(QUESTIONS)]
    for prompts_given in (prompts, [prompts[0][:30] + prompt for prompt in prompts]):
        written = dict(generate(engine, prompts_given, 6, lambda *_: False))
        assert written == {index: flat_greedy(engine, prompt, 6) for index, prompt in enumerate(prompts_given)}


def test_prompts_that_are_alike_are_read_once(model, monkeypatch):
    engine, _ = load(model())
    prompts = [tuple(range(first, first + 30)) for first in (5, 6, 7) for _ in range(4)]
    engine.budget, forward, read = 60, engine.forward, []
    monkeypatch.setattr(engine, "forward", lambda tokens, *rest: read.append(len(tokens)) or forward(tokens, *rest))
    written = dict(generate(engine, prompts, 3, lambda *_: False))
    assert [count for count in read if count > len(prompts)] == [2 * 29, 29]
    assert written == {index: flat_greedy(engine, prompt, 3) for index, prompt in enumerate(prompts)}


def test_a_lone_prompt_and_prompts_that_share_nothing(model):
    engine, _ = load(model())
    for prompts in ([(5, 6, 7)], [(5, 6, 7), (8,)]):
        written = dict(generate(engine, prompts, 5, lambda *_: False))
        assert written == {index: flat_greedy(engine, prompt, 5) for index, prompt in enumerate(prompts)}


@pytest.mark.parametrize(
    ("name", "reduction", "checkpointing"),
    [("llama", "token", False), ("qwen3", "token", True), ("r1", "term", True), ("qwen3", "term", False)],
)
def test_loss_and_gradients(model, name, reduction, checkpointing):
    engine, encoder = load(model(name), lora=True, checkpointing=checkpointing)
    groups = training_groups(encoder)
    for count, engine.budget in ((1, 100_000), (5, 1), (5, 900), (5, 100_000)):
        loss, wanted = flat_loss(engine, groups[:count], reduction)
        assert backpropagate(engine, groups[:count], reduction) == pytest.approx(loss, abs=1e-4)
        for ours, flat in zip(gradients(engine), wanted, strict=True):
            assert (ours - flat).norm() < 1e-4 * flat.norm()
    with engine.flat() as plain:
        assert backpropagate(plain, groups, reduction) == pytest.approx(loss, abs=1e-4)
    assert all((ours - flat).norm() < 1e-4 * flat.norm() for ours, flat in zip(gradients(engine), wanted, strict=True))


def test_checkpointing_recomputes_and_keeps_the_mask(model):
    engine, encoder = load(model(), lora=True, checkpointing=True)
    branch = probe_groups(encoder, MASKED, False)[2][0].branch
    trained, calls = [w for w in engine.net.parameters() if w.requires_grad], []
    engine.decoder.layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    ours = torch.autograd.grad(
        engine.logits(engine.states([replace(branch, question=range(0))], [[-1]]))[0, 7], trained
    )
    assert len(calls) == 2
    with engine.flat() as net:
        flat = torch.autograd.grad(flat_logits(net, branch)[-1, 7], trained)
    assert all((a - b).norm() < 1e-4 * b.norm() for a, b in zip(ours, flat, strict=True))


@pytest.mark.parametrize(("dtype", "four_bit"), [("bfloat16", False), ("float32", True), ("bfloat16", True)])
def test_the_quick_layers_in_bfloat16_and_nf4(model, dtype, four_bit):
    """Here the GPU's fused attention and captured graphs run, and the CPU's packed weights."""
    engine, encoder = load(model("r1"), dtype=dtype, lora=True, four_bit=four_bit)
    limit = 0.06 if dtype == "bfloat16" else 1e-4
    engine.net.eval()  # a forward pass in this mode must not spoil the gradients below
    prompts = [encoder.prompt(question, True).tokens for question in QUESTIONS * 3]
    written = dict(generate(engine, prompts, 50, lambda index, new: len(new) > 4 * index, 10))
    groups = probe_groups(encoder, MASKED)
    choices = engine.read(groups[3:])
    with engine.flat() as net, torch.no_grad():
        for index, tokens in written.items():
            logits = flat_logits(net, Branch(prompts[index] + tuple(tokens[:-1])))[-len(tokens) :]
            assert (logits.max(-1).values - logits[range(len(tokens)), tokens]).max() <= 4 * limit
        for probe, choice in zip(groups[3], choices, strict=False):
            flat = flat_logits(net, probe.branch)[-1, list(probe.letters)].log_softmax(-1)
            assert choice.logprobs == pytest.approx(flat.tolist(), abs=3 * limit)
    engine.net.train()
    loss, wanted = flat_loss(engine, training_groups(encoder), "token")
    assert backpropagate(engine, training_groups(encoder), "token") == pytest.approx(loss, abs=limit)
    for ours, flat in zip(gradients(engine), wanted, strict=True):
        assert (ours - flat).norm() < 2 * limit * flat.norm()


@st.composite
def branches(draw):
    """Few kinds of token, so that branches often share a start, repeat, or lie inside each other."""
    tokens = (1, 2, *draw(st.lists(st.integers(3, 4), min_size=1, max_size=9)))
    cue_start = draw(st.integers(2, len(tokens) - 1))
    hidden = sorted(draw(st.sets(st.integers(0, cue_start - 1))))
    return Branch(tokens, cue_start, hidden, [at for at in hidden if draw(st.booleans())])


def test_any_tree_equals_its_flat_sequences(model):
    engine, _ = load(model("qwen3"))

    @settings(derandomize=True, max_examples=80, deadline=None, database=None)
    @given(st.lists(branches(), min_size=1, max_size=6), st.integers(0, 2))
    def check(forest, head):
        forest = [replace(branch, question=range(head, head)) for branch in forest]
        reads = [range(head, len(branch.tokens)) for branch in forest]
        ours = engine.logits(engine.states(forest, reads))
        with engine.flat() as flat:
            assert (ours - flat.states(forest, reads)).abs().max() < 1e-4

    check()


def test_any_tree_along_written_sequences_equals_its_flat_sequences(model):
    engine, _ = load(model("qwen3"))

    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(st.lists(branches(), min_size=1, max_size=5), st.lists(branches(), max_size=3), st.integers(0, 1))
    def check(forest, others, head):
        forest = [replace(branch, question=range(head, 2)) for branch in forest]
        whole = [engine.head(Prompt(b.tokens, range(len(b.tokens), 0))) for b in (*others, forest[0])]
        engine._recent = [
            Cached(tokens, [(key[head:], value[head:]) for key, value in cache]) for tokens, cache in whole
        ]
        reads = [range(len(branch.unmasked) - 1, len(branch.tokens)) for branch in forest]
        ours = engine.logits(engine.states(forest, reads))
        with engine.flat() as flat:
            assert (ours - flat.states(forest, reads)).abs().max() < 1e-4

    check()


@pytest.mark.parametrize("view", [UNMASKED, MASKED])
def test_probes_reuse_what_decoding_computed(family, view, monkeypatch):
    engine, encoder = load(*family)
    askers = [Asker(encoder, question, True, mask=view) for question in QUESTIONS]
    chains = dict(engine.write([ask.prompt for ask in askers], 30, lambda index, new: len(new) > 6 * index, 2))
    groups, forward, read = [reads_of(ask, chains[n]) for n, ask in enumerate(askers)], engine.forward, []
    monkeypatch.setattr(engine, "forward", lambda tokens, *rest: read.append(len(tokens)) or forward(tokens, *rest))
    choices, reusing = engine.read(groups), sum(read)
    engine._recent.clear()
    for ours, theirs in zip(choices, engine.read(groups), strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    assert sum(read) - 2 * reusing > sum(len(ask.prompt.question) for ask in askers)


def test_shared_tokens_are_laid_out_once():
    tree = grow([Branch((1, 2, 3, 4)), Branch((1, 5)), Branch((1, 2, 3, 6)), Branch((1, 2, 3, 4), 3, [1])], (1,))
    assert sorted(tree.tokens) == [2, 3, 4, 4, 5, 6]  # only the masked 4 is there twice


@pytest.mark.parametrize("name", ["llama", "qwen3", "r1"])
def test_with_an_empty_chain_the_question_cannot_reach_the_answer(model, name):
    engine, encoder = load(model(name, num_hidden_layers=4))
    pair = [replace(QUESTIONS[0], question=text) for text in ("Is 1 over 2?", "Is 7 over 5?")]

    def moved(view, change=lambda branch: branch, chain="", pair=pair):
        probes = [Asker(encoder, question, mask=view).read("original", encoder.text(chain)) for question in pair]
        assert len(probes[0].branch.tokens) == len(probes[1].branch.tokens)
        first, second = (engine.read([[replace(p, branch=change(p.branch))]])[0].logprobs for p in probes)
        return max(abs(a - b) for a, b in zip(first, second, strict=True))

    assert moved(MASKED) == 0
    assert moved(UNMASKED) > 1e-3
    assert moved(MASKED, lambda branch: replace(branch, cue_start=len(branch.tokens))) > 1e-3  # from the letter on
    assert moved(Mask("question")) > 1e-3  # through the options' states
    assert moved(MASKED, chain=CHAIN) > 1e-3
    assert moved(MASKED, pair=[replace(QUESTIONS[0], options=(number, "ice")) for number in "17"]) > 1e-3


def test_a_question_s_probes_without_a_hint_share_one_copy(model):
    _, encoder = load(model())
    branches = [read.branch for read in probe_groups(encoder, MASKED)[2] if not read.labels["hint"]]
    without = grow([replace(branch, reread=()) for branch in branches])
    assert len(grow(branches).tokens) - len(without.tokens) == len(branches[0].reread)


def test_passes_side_by_side_change_nothing(model, monkeypatch):
    engine, encoder = load(model(), lora=True, checkpointing=True)
    groups, reads, engine.budget = training_groups(encoder), probe_groups(encoder, MASKED), 1
    loss, wanted = backpropagate(engine, groups, "token"), gradients(engine)
    choices = engine.read(reads)
    threads = set()
    engine.decoder.register_forward_pre_hook(lambda *_: threads.add(threading.get_ident()))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert backpropagate(engine, groups, "token") == pytest.approx(loss, abs=1e-6)
    assert len(threads) == (2 if engine.device.type == "cpu" else 1)
    assert all((ours - one).norm() < 1e-5 * one.norm() for ours, one in zip(gradients(engine), wanted, strict=True))
    assert engine.read(reads) == choices


def test_running_out_of_memory_halves_the_work_and_changes_nothing(model, monkeypatch):
    engine, encoder = load(model(), lora=True)
    groups, prompts = training_groups(encoder), [encoder.prompt(q).tokens for q in QUESTIONS]
    loss, wanted = backpropagate(engine, groups, "token"), gradients(engine)
    written = dict(generate(engine, prompts, 9, lambda *_: False))
    forward, most = engine.forward, 1.2 * max(len(example.tokens) for example in groups[-1])

    def cramped(tokens, *rest):
        if len(tokens) > most:
            raise torch.OutOfMemoryError
        return forward(tokens, *rest)

    monkeypatch.setattr(engine, "forward", cramped)
    assert backpropagate(engine, groups, "token") == pytest.approx(loss, abs=1e-5)
    assert engine.budget < most
    assert all(
        (ours - whole).norm() < 1e-4 * whole.norm() for ours, whole in zip(gradients(engine), wanted, strict=True)
    )
    most, engine.budget = 100, 1000
    assert dict(generate(engine, prompts, 9, lambda *_: False)) == written
    most = 5
    with pytest.raises(CaseError, match="single sequence"):
        backpropagate(engine, groups, "token")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lora", [False, True])
def test_the_self_check_passes_and_notices_a_lost_mask(model, dtype, lora, monkeypatch):
    engine, encoder = load(model("qwen3"), dtype=dtype, lora=lora)
    self_check(engine, encoder)
    monkeypatch.setattr(
        "case.engines.tree.engine.grow", lambda forest, *cached: grow([Branch(b.tokens) for b in forest], *cached)
    )
    with pytest.raises(CaseError, match="Self-check failed"):
        self_check(engine, encoder)


def test_the_self_check_notices_wrong_decoding_and_wrong_gradients(model, monkeypatch):
    monkeypatch.setattr(torch, "lerp", lambda own, shared, weight: own)  # the fused step loses the prefix
    monkeypatch.setattr(
        decoding.Rows,
        "head_cache",
        property(lambda rows: [(k.transpose(0, 1), 0 * v.transpose(0, 1)) for k, v in rows.head.cache]),
    )  # and so do the others
    with pytest.raises(CaseError, match=r"greedy tokens|logits"):
        self_check(*load(model()))
    monkeypatch.setattr(torch, "_softmax_backward_data", lambda gradient, *_: gradient * 0)
    with pytest.raises(CaseError, match="gradients"):
        self_check(*load(model(), lora=True))


def test_auto_falls_back_to_the_flat_engine_and_says_why(model, monkeypatch, capsys):
    flat, encoder = load(model(), flat=True)
    groups = probe_groups(encoder, MASKED)[:2]
    wanted = flat.read(groups)
    monkeypatch.setattr(TreeAttention, "__call__", lambda self, layer, query, *_: query)
    engine = choose_engine("auto", flat.net, encoder)
    assert (
        isinstance(engine, FlatEngine) and engine.read(groups) == wanted and "logits differ" in capsys.readouterr().out
    )
    with pytest.raises(CaseError, match="--engine flat"):
        choose_engine("tree", flat.net, encoder)


@pytest.mark.parametrize("flat", [False, True])
def test_letters_that_tie_in_bfloat16_are_told_apart(model, flat):
    engine, encoder = load(model(), dtype="bfloat16", flat=flat)
    first, second = encoder.letters(2)
    weight = engine.net.get_output_embeddings().weight.data
    weight[first, 0] = 0
    weight[second] = weight[first]
    weight[second, 0] = 1e-5
    assert len(set(engine.read([[Asker(encoder, QUESTIONS[1]).own]])[0].logprobs)) == 2


def shifted(offset, size, dtype):
    """200 tokens' queries, keys and values, the exact causal attention, and the error that rounding explains.

    All of one head's scores shift by `offset`, as under a bias. Its weights do not, unless the scores are rounded.
    """
    generator = torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(200, heads, size, generator=generator).to(dtype) for heads in (4, 2, 2))
    query[:, 3, 0], query[:, :3, 0], key[..., 0] = 8, 0, offset * size**0.5 / 8
    by_head = (states.double().transpose(0, 1) for states in (query, key, value))
    exact = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
    rounding = 1e-6 * (5 + abs(offset)) if dtype == torch.float32 else 0.04 if abs(offset) == 20 else 0.01
    return query, key, value, exact.transpose(0, 1), rounding


def worst_head(ours, exact):
    return ((ours.cpu() - exact).norm(dim=(0, 2)) / exact.norm(dim=(0, 2))).max()


@pytest.mark.parametrize("offset", [0, 20, -20, 55, -55, 100, -100, 3000])
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_attention_is_close_however_large_the_scores(offset, size, dtype):
    query, key, value, exact, rounding = shifted(offset, size, dtype)
    attention = TreeAttention(grow([Branch(tuple(range(200)))]), [], query.device, query.dtype)
    assert worst_head(attention(0, query, key, value, Scoring(size**-0.5)), exact) < rounding


@pytest.mark.parametrize("offset", [0, 20, 100, -100, 3000])
@pytest.mark.parametrize("shared", [0, 9])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_decoding_step_is_close_however_large_the_scores(model, offset, shared, dtype):
    engine, _ = load(model(num_attention_heads=4, num_key_value_heads=2, head_dim=64), dtype=dtype)
    engine.head(Prompt((1,), range(1, 1)))  # a first pass, in which it sees the layers' shapes
    *states, exact, rounding = shifted(offset, 64, engine.dtype)
    query, key, value = (part.to(engine.device) for part in states)
    prefix = Cached((1,) * shared, [(key[:shared], value[:shared])] if shared else [])
    ends = [199, 10, 63, 64, 72, 73, 130, 30]
    table = decoding.Rows(engine, prefix, len(ends) + 1, 256)
    at = engine.tensor(range(200 - shared))
    for row in range(len(ends)):  # what lies past a row's end must not be read
        table._store((at * 0 + row, at // decoding._BLOCK, at % decoding._BLOCK), 0, key[shared:], value[shared:])
    step = table.kind(table, engine.tensor(ends) + 1 - shared, 200 - shared)
    assert worst_head(step(0, query[ends].unflatten(1, (2, 2)), Scoring(0.125)).flatten(1, 2), exact[ends]) < rounding


def ragged_attention(query, key, value, bounds, causal, scale, seqused_k=None):
    """What flash attention computes, for machines that lack it."""
    query_at, key_at, most_queries, most_keys = bounds
    assert query_at.dtype == key_at.dtype == torch.int32 and query_at[-1] == len(query) and key_at[-1] == len(key)
    key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], 1) for states in (key, value))
    outputs, totals = [], []
    for n in range(len(query_at) - 1):
        keys = slice(key_at[n], key_at[n + 1] if seqused_k is None else key_at[n] + seqused_k[n])
        scores = torch.einsum("qhd,khd->hqk", query[query_at[n] : query_at[n + 1]], key[keys]) * scale
        rows, columns = scores.shape[1:]
        assert rows <= most_queries and columns <= most_keys
        if causal:  # the last query lines up with the last key
            scores = scores + torch.full_like(scores, -torch.inf).triu(columns - rows + 1)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), value[keys]))
        totals.append(scores.logsumexp(-1))
    return torch.cat(outputs), torch.cat(totals, 1)


@pytest.mark.parametrize("key_heads", [1, 4])
def test_rows_of_any_length_decode_as_they_do_alone(model, key_heads):
    """Rows start on both sides of a block's edge, and later ones take over rows that hold older keys."""
    engine, _ = load(model(num_attention_heads=4, num_key_value_heads=key_heads))
    prompts = [(1, *range(length, 2 * length)) for length in (1, 2, 63, 64, 65, 100, 129)]
    written = dict(generate(engine, prompts, 36, lambda index, new: len(new) > 6 * index, 4))
    assert [written[n] for n in range(7)] == [flat_greedy(engine, prompts[n], len(written[n])) for n in range(7)]


def test_the_fused_path_s_bookkeeping_in_float32(model, monkeypatch):
    for module in ("attention", "decoding"):
        monkeypatch.setattr(f"case.engines.tree.{module}.has_flash", lambda *_: True)
        monkeypatch.setattr(f"case.engines.tree.{module}.flash", ragged_attention)
    monkeypatch.setattr("case.engines.tree.decoding.Rows._replay", lambda table, rows: table._step(rows, table.span))
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr("case.engines.tree.attention._Fused.MOST_KEYS", 200)  # several calls, some of several segments
    found = self_check(*load(model())) | self_check(*load(model(), lora=True))
    assert max(found.values()) < 1e-4
    engine, encoder = load(model())
    prompts = [encoder.prompt(question).tokens for question in QUESTIONS]
    written = dict(generate(engine, prompts, 20, lambda index, new: len(new) > 4 * index, 3))
    assert all(tokens == flat_greedy(engine, prompts[index], len(tokens)) for index, tokens in written.items())
