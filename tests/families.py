"""Any architecture's default config, shrunk with its RoPE and its kinds of layer kept, and checked through CASE."""

from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedConfig

from case.config import LoraConfig
from case.engines.contract import difference
from case.engines.selfcheck import choose_engine
from case.evaluation.requests import Asker
from case.loss import selective_loss
from case.mask import Mask
from case.mixture import Material, mixture
from case.model.adapter import add_lora
from case.model.loading import Checkpoint
from case.model.processes import World
from case.records import Argument, CaseError
from case.training.step import Backpropagation

LAYERS, WINDOW = 4, 24
SIZES = {
    64: "hidden_size d_model n_embd embedding_size emb_dim word_embed_proj_dim lru_width "
    "input_embedding_size output_embedding_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_decoder_layers "
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads index_n_heads",
    2: "num_experts_per_token num_experts_per_tok moe_topk moe_k top_k_experts num_global_key_value_heads",
    1: "n_group topk_group mamba_n_groups n_groups first_k_dense_replace",
    16: "head_dim global_head_dim v_head_dim kv_channels linear_key_head_dim linear_value_head_dim mamba_d_state "
    "state_size ssm_state_size mamba_chunk_size chunk_size hidden_size_per_layer_input index_head_dim mamba_d_head",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads",
    32: "q_lora_rank kv_lora_rank moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "expert_ffn_hidden_size",
    128: "intermediate_size intermediate_size_mlp ffn_dim n_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size dff "
    "d_ff mamba_d_ssm dense_intermediate_size",
    WINDOW: "sliding_window attention_chunk_size window_size attention_window_size",
    0: "num_kv_shared_layers num_nextn_predict_layers",
}


_NEEDED = ("head_dim", "num_experts_per_tok", "n_routed_experts", "n_group", "topk_group")


def template(name):
    return (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text()


def _shrunk(config, tokens, unset):
    values, layers = config.to_dict(), getattr(config, "num_hidden_layers", None)
    for size, names in SIZES.items():
        values |= {
            name: size
            for name in names.split()
            if isinstance(values.get(name), int) or (unset and name in _NEEDED and values.get(name, 0) is None)
        }
    for name, value in values.items():
        if isinstance(inner := vars(config).get(name), PreTrainedConfig):
            values[name] = _shrunk(inner, tokens, unset)
        elif isinstance(value, list) and len(value) == layers:  # each of its kinds, and then the first again
            kinds = [one for at, one in enumerate(value) if one not in value[:at]]
            values[name] = (kinds + kinds[:1] * LAYERS)[: LAYERS - 1] + kinds[-1:]
        elif name == "per_layer_config" and value:  # the last layer is of the kind that differs
            own = value[max(value, key=int)]
            values[name] = {LAYERS - 1: {key: values.get(key, one) for key, one in own.items()}}
        elif name.endswith("_token_id") and value is not None:
            values[name] = 2
        elif name.endswith("vocab_size") or name.startswith("vocab_size"):
            values[name] = tokens
    if "num_key_value_heads" in values:
        values["num_key_value_heads"] = 4 if values.get("kv_lora_rank") else 2
    if values.get("qk_rope_head_dim"):
        values |= {name: size for name, size in (("head_dim", 8), ("qk_head_dim", 16)) if name in values}
    return values | {
        name: value for name, value in (("is_decoder", True), ("initializer_range", 0.15)) if name in values
    }


@cache
def _tokenizer():
    return tiny.tokenizer_of("qwen3")


def save_shrunk(folder, architecture, tokenizer=None, **changes):
    try:
        return _save(folder, architecture, tokenizer, changes, unset=False)
    except TypeError:  # the default config leaves out a size that the model needs
        return _save(folder, architecture, tokenizer, changes, unset=True)


def _save(folder, architecture, tokenizer, changes, unset):
    tokenizer, default = tokenizer or _tokenizer(), AutoConfig.for_model(architecture)
    config = type(default).from_dict(_shrunk(default, len(tokenizer) + 8, unset) | changes)
    with torch.device("meta"):
        if (size := AutoModelForCausalLM.from_config(config).num_parameters()) > 3e7:
            raise ValueError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    net = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for weight in net.parameters():
        if weight.ndim == 1:
            weight.data += 0.1 * torch.randn_like(weight)
    net.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    with torch.no_grad():
        assert _plain(folder)(input_ids=torch.arange(90)[None], use_cache=False).logits.isfinite().all()
    return str(folder)


def _plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def _masked_by_two_caches(net, branch):
    """The direct mask with no 4D mask, so that windows are the model's own: the cue reads the keys and values of a
    second pass, in which the question is padding, wherever it sees a copy."""
    ids, cue = torch.tensor([branch.tokens]), branch.cue_start
    seen = torch.ones_like(ids)
    seen[0, sorted(set(branch.hidden) - set(branch.reread))] = 0
    at, whole, copies = torch.arange(ids.shape[1])[None], DynamicCache(), DynamicCache()
    net(input_ids=ids[:, :cue], cache=whole, use_cache=True)
    net(input_ids=ids[:, :cue], attention_mask=seen[:, :cue], position_ids=at[:, :cue], cache=copies, use_cache=True)
    for ours, theirs in zip(whole.layers, copies.layers, strict=True):
        for name in ("keys", "values"):
            getattr(ours, name)[..., branch.reread, :] = getattr(theirs, name)[..., branch.reread, :]
    return net(
        input_ids=ids[:, cue:], attention_mask=seen, position_ids=at[:, cue:], cache=whole, use_cache=True
    ).logits[0, -1]


def check_against_plain(folder, engine="auto", by_caches=False):
    """Chains, readings and a training step. Returns the engines that ran, and whether the mask holds."""
    checkpoint, plain = Checkpoint(folder), _plain(folder)
    encoder = checkpoint.encoder()
    ours, questions = choose_engine(engine, checkpoint.load("float32"), encoder), tiny.QUESTIONS[:2]
    askers, chain = [Asker(encoder, question) for question in questions], encoder.text("Dough rises in gentle heat.")
    with torch.no_grad():
        for index, tokens in ours.write([ask.prompt for ask in askers], 6, lambda *_: False):
            logits = plain(input_ids=torch.tensor([[*askers[index].prompt.tokens, *tokens]]), use_cache=False).logits[
                0, -7:-1
            ]
            assert (logits.max(-1).values - logits[range(6), tokens]).max() <= 1e-3 * logits.std(), "greedy tokens"
        reads = [[ask.read("", chain), ask.read("", chain[:2])] for ask in askers]
        for read, choice in zip(reads[0] + reads[1], ours.read(reads), strict=True):
            logits = plain(input_ids=torch.tensor([read.branch.tokens]), use_cache=False).logits[0, -1]
            wanted = logits[list(read.letters)].log_softmax(-1)
            assert torch.allclose(torch.tensor(choice.logprobs), wanted, atol=2e-4), "readings"
        masked, mask = Asker(encoder, questions[0], mask=Mask()).read("", chain), "mask"
        try:
            (choice,) = ours.read([[masked]])
        except CaseError:
            mask = "no mask"
        if by_caches and mask == "mask":
            wanted = _masked_by_two_caches(plain, masked.branch)[list(masked.letters)].log_softmax(-1)
            assert torch.allclose(torch.tensor(choice.logprobs), wanted, atol=2e-4), "masked readings"

    net = checkpoint.load("float32")
    add_lora(net, LoraConfig(lora_rank=2), 0)
    trained = [weight for weight in net.parameters() if weight.requires_grad]
    for weight in trained:
        weight.data += 0.03 * torch.randn_like(weight)
    examples = mixture(Material(encoder, questions[0], Argument("Ice melts.", 1), Argument("Keys melt.", 2)))
    nlls = [
        -net(input_ids=torch.tensor([e.tokens]), use_cache=False)
        .logits[0, e.supervised_from - 1 : -1]
        .log_softmax(-1)[range(len(e.targets)), e.targets]
        .mean()
        for e in examples
    ]
    wanted = torch.autograd.grad(sum(nlls), trained, materialize_grads=True)
    learner = choose_engine(engine, net, encoder)
    loss = Backpropagation(learner, partial(selective_loss, reduction="term"), World())([examples])["loss"]
    found, wanted = (torch.cat([g.flatten() for g in gradients]) for gradients in ([w.grad for w in trained], wanted))
    assert abs(loss - sum(nlls).item()) < 1e-3 * loss and difference(found, wanted) < 1e-2, "training"
    return f"{ours.name}, training {learner.name}, {mask}"
