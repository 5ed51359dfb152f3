"""A checkpoint with Llama-3.1-8B's shape and random weights, made without a network.

`python -m bench.random_model FOLDER [DATA]` keeps one for several benchmarks.
"""

import sys

from bench.measure import isolated
from case import prompts
from case.data import load_dataset
from case.records import LETTERS

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def save_random(folder: str, data: str = "starter", tiny: bool = False) -> str:
    isolated(_save, folder, data, tiny)
    return folder


def _save(folder: str, data: str, tiny: bool) -> None:
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

    from case.model.device import pick_device

    questions = [*load_dataset(data).split("train"), *prompts.examples("choice")]
    corpus = [f"{prompts.asked(q)}\n{q.rationale}" for q in questions]
    corpus += [" ".join([*(prompts.PROMPTS[key] for key in ("system", "cue", "filler")), *LETTERS])] * 2
    words = ByteLevelBPETokenizer()
    words.train_from_iterator(corpus, special_tokens=["<|start|>", "<|end|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, eos_token="<|end|>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(tokenizer) if tiny else 128256,
        hidden_size=128 if tiny else 4096,
        intermediate_size=256 if tiny else 14336,
        num_hidden_layers=2 if tiny else 32,
        num_attention_heads=4 if tiny else 32,
        num_key_value_heads=2 if tiny else 8,
        max_position_embeddings=131072,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with pick_device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    from bench import random_model  # a child process finds functions by their module's name

    random_model.save_random(sys.argv[1], sys.argv[2] if sys.argv[2:] else "starter")
