"""What only a GPU can show. test_equality.py runs on it too."""

import pytest
import torch
from test_equality import backpropagate, gradients, training_groups
from tiny import QUESTIONS, load

from case.engines.tree.attention import Cached, has_flash
from case.engines.tree.decoding import Rows

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or not has_flash(torch.device("cuda"), torch.bfloat16),
    reason="needs a GPU with flash attention",
)


@torch.no_grad()
def test_decoding_replays_a_graph_and_waits_once_a_round(model):
    engine, encoder = load(model(), dtype="bfloat16")
    engine.head(encoder.prompt(QUESTIONS[0]))
    table = Rows(engine, Cached((), []), 4, 400)
    table.load(0, [encoder.prompt(question) for question in QUESTIONS[:3]])
    table.advance(3, 2, 300)
    assert list(table.graphs) == [4]
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            table.advance(3, 16, 300)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("flat", [False, True])
def test_gradients_repeat_to_the_bit(model, dtype, flat):
    engine, encoder = load(model(), dtype=dtype, lora=True, flat=flat)
    groups = training_groups(encoder) * 2
    loss, first = backpropagate(engine, groups, "token"), gradients(engine)
    for _ in range(3):
        assert backpropagate(engine, groups, "token") == loss
        assert all(map(torch.equal, gradients(engine), first, strict=True))


def test_a_real_shortage_of_memory_halves_the_budget(model):
    engine, encoder = load(model(intermediate_size=8192), lora=True)
    groups, engine.budget = training_groups(encoder) * 4, 100_000
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    backpropagate(engine, groups, "token")
    wanted, needed = gradients(engine), torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(needed / 2 / torch.cuda.mem_get_info()[1])
    try:
        backpropagate(engine, groups, "token")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.budget < 100_000
    assert all(
        (ours - whole).norm() < 1e-3 * whole.norm() for ours, whole in zip(gradients(engine), wanted, strict=True)
    )
