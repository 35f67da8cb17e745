"""Writes a tiny random drafter in each format and with each option, and the drafts that it makes.

A variant gives its config and, apart from that, what the config means. transformers runs the
targets. The text follows a random number of each round's drafts, so it does not fit the target.
Usage: python write_drafters.py [VARIANT]... (needs torch and transformers 5).
"""

import json
import random
import shutil
import sys
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from drafter_networks import Block, Eagle3, Mtp, Network, Target
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

Config = dict[str, Any]

HERE = Path(__file__).parent
VOCABULARY, TARGET_LAYERS, DRAFT_LENGTH = 48, 8, 4
PROMPTS_AND_ROUNDS = ((1, 5), (13, 7))
LEAST_GAP = 1e-3

GROUPED: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 24,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
}
LLAMA: Config = GROUPED | {"model_type": "llama"}
QWEN3: Config = GROUPED | {"model_type": "qwen3"}
MLA: Config = GROUPED | {
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 8,
    "v_head_dim": 8,
    "first_k_dense_replace": 99,
}
TARGETS = {"llama": LLAMA | {"tie_word_embeddings": True}, "deepseek": MLA}
SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass
class Variant:
    drafter: str
    target: str
    config: Config
    network: Network
    engine: str = "reference"


def named(architecture: str, layer: Config, **options: object) -> Config:
    return {"architectures": [architecture], **layer, **options}


def speculators(kind: str, layer: Config, **options: object) -> Config:
    return {"speculators_model_type": kind, "transformer_layer_config": layer, **options}


def stack(*kinds: str, **options: object) -> Config:
    return QWEN3 | {"num_hidden_layers": len(kinds), "layer_types": list(kinds)} | options


def nested_taps(*ids: int) -> Config:
    return {"eagle_aux_hidden_state_layer_ids": list(ids), "use_aux_hidden_state": True}


def dflash(layer: Config, **section: object) -> Config:
    section = {"mask_token_id": 47, "target_layer_ids": [0, 4], **section}
    return named("DFlashDraftModel", layer, dflash_config=section, num_target_layers=TARGET_LAYERS)


SPECFORGE = "LlamaForCausalLMEagle3"
FC_NORMS = ("fc_norm.0", "fc_norm.1", "fc_norm.2")
QWEN3_BLOCK = Block(taps=(1, 5), layers=2, head_norms=True)
WINDOWED = stack(SLIDING, FULL, use_sliding_window=True, sliding_window=3)

VARIANTS = {
    "eagle3-specforge": Variant(
        "eagle3",
        "deepseek",
        named(SPECFORGE, LLAMA, draft_vocab_size=20, eagle_config=nested_taps(0, 3, 7)),
        Eagle3(taps=(1, 4, 8), reduced=20),
    ),
    "eagle3-nested-taps-in-vllm": Variant(
        "eagle3",
        "llama",
        named(SPECFORGE, LLAMA, attention_bias=True, eagle_config=nested_taps(0, 3, 7)),
        Eagle3(taps=(2, 4, 5), biases=True),
        engine="vllm",
    ),
    "eagle3-older-3.1-in-sglang": Variant(
        "eagle3",
        "deepseek",
        named(SPECFORGE, LLAMA, use_aux_norm=True, eagle_config=nested_taps(2, 3, 7)),
        Eagle3(taps=(2, 3, 7), tap_norms=("aux_norm_low", "aux_norm_mid", "aux_norm_high")),
        engine="sglang",
    ),
    "eagle3-without-taps": Variant(
        "eagle3",
        "llama",
        named("Eagle3LlamaForCausalLM", LLAMA, eagle_config={"use_aux_hidden_state": False}),
        Eagle3(own_head=True),
    ),
    "eagle3-speculators-llama": Variant(
        "eagle3",
        "deepseek",
        speculators(
            "eagle3",
            LLAMA | {"hidden_size": 16, "rope_theta": 500.0, "logit_scale": 0.5},
            target_hidden_size=24,
            draft_vocab_size=30,
            norm_before_fc=True,
            eagle_aux_hidden_state_layer_ids=[6, 0, 8, 3],
        ),
        Eagle3(
            taps=(0, 3, 6, 8),
            first_layer="layers.0",
            hidden=16,
            theta=500,
            logit_scale=0.5,
            reduced=30,
            own_embedding=True,
            norm_before_fc=True,
            norm_before_residual=True,
        ),
    ),
    "eagle3-speculators-qwen3": Variant(
        "eagle3",
        "llama",
        speculators(
            "eagle3",
            stack(SLIDING, FULL, sliding_window=3),
            norm_before_residual=False,
            fc_norm=True,
            norm_output=True,
        ),
        Eagle3(
            taps=(2, 4, 5),
            first_layer="layers.0",
            layers=2,
            head_norms=True,
            theta=1e6,
            windows=(3, 0),
            tap_norms=FC_NORMS,
            norm_output=True,
        ),
    ),
    "eagle3-mla": Variant(
        "eagle3",
        "llama",
        named(
            "Eagle3DeepseekV3ForCausalLM",
            MLA | {"model_type": "kimi_k2", "q_lora_rank": None, "num_hidden_layers": 2},
            rms_norm_eps=0.25,
            norm_before_residual=True,
            draft_vocab_size=20,
        ),
        Eagle3(
            taps=(2, 4, 5),
            layers=2,
            latent=16,
            epsilon=0.25,
            latent_epsilon=0.25,
            norm_before_residual=True,
            reduced=20,
        ),
        engine="vllm",
    ),
    "dflash-mixed-layers": Variant(
        "dflash",
        "deepseek",
        dflash(WINDOWED | {"attention_bias": True, "is_neox_style": False}),
        replace(
            QWEN3_BLOCK, windows=(3, 0), causal=(True, False), biases=True, adjacent_pairs=True
        ),
    ),
    "dflash-window-and-own-mask": Variant(
        "dflash",
        "llama",
        dflash(stack(FULL, FULL), use_swa=True, swa_window_size=3, sample_from_anchor=True),
        replace(QWEN3_BLOCK, windows=(3, 3), own_mask=True, from_anchor=True),
    ),
    "dflash-causal": Variant(
        "dflash",
        "llama",
        dflash(WINDOWED, causal=True),
        replace(QWEN3_BLOCK, windows=(3, 0), causal=(True, True)),
    ),
    "dflash-default-taps-in-sglang": Variant(
        "dflash",
        "llama",
        dflash(WINDOWED | {"rope_is_neox_style": False}, causal=True, target_layer_ids=None),
        replace(
            QWEN3_BLOCK, taps=(2, 6), windows=(3, 0), causal=(True, False), adjacent_pairs=True
        ),
        engine="sglang",
    ),
    "dflash-speculators": Variant(
        "dflash",
        "deepseek",
        speculators(
            "dflash",
            stack(SLIDING, FULL, sliding_window=5, model_type="llama"),
            aux_hidden_state_layer_ids=[1, 5],
            mask_token_id=47,
            draft_vocab_size=20,
            sliding_window_non_causal=False,
        ),
        replace(QWEN3_BLOCK, windows=(5, 0), causal=(True, True), theta=1e6, reduced=20),
    ),
    "dspark-top-k": Variant(
        "dspark",
        "llama",
        named(
            "Qwen3DSparkModel",
            stack(FULL, FULL, is_causal=True),
            target_layer_ids=[0, 4],
            mask_token_id=47,
            markov_rank=8,
            dspark_draft_topk=3,
            logit_scale=2.0,
        ),
        replace(
            QWEN3_BLOCK,
            causal=(True, True),
            from_anchor=True,
            markov_rank=8,
            top_k=3,
            logit_scale=2,
        ),
    ),
    "dspark-specforge": Variant(
        "dspark",
        "llama",
        dflash(
            stack(FULL, FULL),
            projector_type="dspark",
            markov_rank=8,
            confidence_head_alpha=1.0,
            confidence_head_with_markov=True,
        )
        | {"architectures": ["DSparkDraftModel"]},
        replace(
            QWEN3_BLOCK,
            from_anchor=True,
            markov_rank=8,
            confidence_head=True,
            confidence_with_markov=True,
        ),
    ),
    "dspark-speculators": Variant(
        "dspark",
        "deepseek",
        speculators(
            "dspark",
            stack(SLIDING, FULL, sliding_window=5),
            aux_hidden_state_layer_ids=[1, 5],
            mask_token_id=47,
            draft_vocab_size=20,
            sliding_window_non_causal=True,
            markov_rank=8,
            enable_confidence_head=True,
        ),
        replace(
            QWEN3_BLOCK,
            windows=(5, 0),
            causal=(True, False),
            theta=1e6,
            reduced=20,
            markov_rank=8,
            confidence_head=True,
        ),
    ),
    "dspark-without-markov-head": Variant(
        "dspark",
        "llama",
        speculators(
            "dspark",
            QWEN3,
            aux_hidden_state_layer_ids=[1, 5],
            mask_token_id=47,
            sample_from_anchor=True,
            markov_rank=0,
            enable_confidence_head=True,
        ),
        replace(QWEN3_BLOCK, layers=1, theta=1e6, from_anchor=True, confidence_head=True),
    ),
    "dspark-mla": Variant(
        "dspark",
        "deepseek",
        named(
            "K3DSparkModel",
            MLA | {"model_type": "k3_dspark", "num_hidden_layers": 2},
            target_layer_ids=[0, 4],
            num_target_layers=2,
            mask_token_id=47,
            markov_rank=8,
        ),
        Block(
            taps=(1, 5),
            layers=2,
            latent=16,
            query_rank=16,
            theta=5e4,
            names=("context_proj", "context_norm", "final_norm"),
            from_anchor=True,
            markov_rank=8,
        ),
    ),
    "nextn-in-sglang": Variant(
        "nextn",
        "deepseek",
        named("DeepseekV3ForCausalLMNextN", MLA, n_routed_experts=None),
        Mtp(latent=16, query_rank=16, zeroes_first_embedding=False),
        engine="sglang",
    ),
}


def write_target(name: str) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(**TARGETS[name] | {"num_hidden_layers": TARGET_LAYERS})
    model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    for weight in model.parameters():
        weight.data.normal_(*((1, 0.4) if weight.ndim == 1 else (0, weight.shape[1] ** -0.5)))
    model.bfloat16().save_pretrained(HERE / "targets" / name)
    (HERE / "targets" / name / "generation_config.json").unlink()


def run_target(model: Any, text: list[int]) -> Target:  # noqa: ANN401
    taps: list[torch.Tensor] = []
    hooks = [
        part.register_forward_pre_hook(lambda _, inputs: taps.append(inputs[0][0]))
        for part in (*model.model.layers, model.model.norm)
    ]
    normed = model.model(torch.tensor([text[:-1]])).last_hidden_state[0]
    for hook in hooks:
        hook.remove()
    return Target(taps, normed, model.model.embed_tokens.weight, model.lm_head.weight)


def make_trace(model: Any, network: Network, prompt: int, rounds: int) -> Config | None:  # noqa: ANN401
    """None where rounding could change a draft."""
    text = random.choices(range(VOCABULARY), k=prompt + 1)
    trace: Config = {"round_starts": [], "round_drafts": [], "round_confidences": []}
    for _ in range(rounds):
        proposal = network.propose(run_target(model, text), text, DRAFT_LENGTH)
        if proposal.least_gap < LEAST_GAP:
            return None
        trace["round_starts"].append(len(text) - prompt - 1)
        trace["round_drafts"].append(proposal.tokens)
        trace["round_confidences"].append([round(chance, 5) for chance in proposal.confidences])
        accepted = random.randint(0, DRAFT_LENGTH)
        wrong = proposal.tokens[accepted : accepted + 1]
        text += proposal.tokens[:accepted]
        text.append(random.choice([token for token in range(VOCABULARY) if token not in wrong]))
    tokens = {"prompt_token_ids": text[:prompt], "output_token_ids": text[prompt:]}
    return {"id": f"prompt-of-{prompt}", **tokens, **trace}


@torch.no_grad()
def write_variant(folder: Path, variant: Variant) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        HERE / "targets" / variant.target, dtype=torch.float32
    )
    for seed in count():
        random.seed(seed)
        torch.manual_seed(seed)
        network = replace(variant.network, weights=dict(variant.network.weights))
        traces = [make_trace(model, network, *sizes) for sizes in PROMPTS_AND_ROUNDS]
        if all(traces):
            break
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if (mask := network.weights.pop("mask_embedding", None)) is not None:
        torch.save({"mask_token_id": 47, "embedding": mask}, folder / "mask_embedding.pt")
    save_file(network.weights, folder / "model.safetensors")
    run = {"drafter": variant.drafter, "target": variant.target, "engine": variant.engine}
    (folder / "run.json").write_text(json.dumps(run) + "\n")
    (folder / "config.json").write_text(json.dumps(variant.config, indent=1) + "\n")
    (folder / "traces.jsonl").write_text("".join(json.dumps(trace) + "\n" for trace in traces))


if __name__ == "__main__":
    for target in TARGETS:
        write_target(target)
    for name in sys.argv[1:] or VARIANTS:
        write_variant(HERE / name, VARIANTS[name])
