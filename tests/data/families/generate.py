"""Writes a tiny random checkpoint of each model family, with its log-probabilities.

transformers saves each checkpoint, loads it again in fp32 and scores two random traces.
Usage: python generate.py [FAMILY]... (needs torch and transformers 5).
"""

import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

HERE = Path(__file__).parent
FP8_BLOCK = 128
FP8_MAX = 448.0
TRACE_LENGTHS = ((1, 9), (7, 33))  # prompt, output

COMMON: dict[str, Any] = {
    "vocab_size": 48,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "max_position_embeddings": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 32,
}
LATENT: dict[str, Any] = {
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 16,
    "v_head_dim": 8,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 8,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "n_group": 1,
    "topk_group": 1,
}
GROUPED_QUERY_TYPES = ("llama", "qwen2", "qwen3", "qwen3_moe")
SIX_HEADS = {"num_attention_heads": 6, "head_dim": 16}
GROUPED = {"n_group": 4, "topk_group": 2}
SPARSE = {"index_topk": 40, "index_head_dim": 16, "index_n_heads": 2}


def yarn(**parameters: float) -> dict[str, Any]:
    base = {"rope_type": "yarn", "rope_theta": 10000.0, "original_max_position_embeddings": 64}
    return {"rope_parameters": base | {"factor": 4.0} | parameters}


@dataclass
class Family:
    model_type: str
    config: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    save: dict[str, Any] = field(default_factory=dict)
    fp8: bool = False
    cache_dtype: str = "auto"
    cache_scales: tuple[str, ...] = ()  # the tensors' names: for keys, then for values
    old_spelling: bool = False  # the config as transformers 4 wrote it
    published_type: str | None = None  # the model_type of a release that brings its own code


FAMILIES = {
    "deepseek-v2": Family(
        "deepseek_v2",
        GROUPED
        | yarn(mscale=1.0, mscale_all_dim=0.5)
        | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 4.0},
        dtype=torch.float32,
    ),
    "deepseek-v2-lite": Family(
        "deepseek_v2",
        yarn(mscale=0.707, mscale_all_dim=0.707) | {"q_lora_rank": None},
        dtype=torch.float16,
        save={"max_shard_size": "12KB"},
    ),
    "deepseek-v3": Family(
        "deepseek_v3",
        GROUPED | yarn(mscale=1.0, mscale_all_dim=1.0) | {"hidden_size": 144, "kv_lora_rank": 136},
        fp8=True,
    ),
    "deepseek-v3.2": Family("deepseek_v32", GROUPED | SPARSE | yarn()),
    "kimi-k2": Family(
        "deepseek_v3",
        yarn(beta_fast=1.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0, rope_theta=50000.0)
        | {"routed_scaling_factor": 2.827},
        published_type="kimi_k2",
    ),
    "moonlight": Family(
        "deepseek_v3", {"q_lora_rank": None, "n_shared_experts": 2, "rms_norm_eps": 1e-5}
    ),
    "glm-4.7-flash": Family("glm4_moe_lite", {"qk_nope_head_dim": 24, "v_head_dim": 32}),
    "glm-5": Family("glm_moe_dsa", SPARSE),
    # Options that no release uses.
    "other-options": Family(
        "deepseek_v3",
        {
            "rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0},
            "rope_interleave": False,
            "norm_topk_prob": False,
            "tie_word_embeddings": True,
            "first_k_dense_replace": 0,
        },
        save={"save_original_format": False},
    ),
    "llama-3": Family(
        "llama",
        SIX_HEADS
        | {
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        old_spelling=True,
    ),
    "llama-biased": Family("llama", {"attention_bias": True}, dtype=torch.float16),
    "qwen2": Family(
        "qwen2",
        yarn()
        | {"num_key_value_heads": 1}
        | {"use_sliding_window": True, "sliding_window": 11, "max_window_layers": 1},
        old_spelling=True,
    ),
    "qwen3": Family(
        "qwen3",
        SIX_HEADS
        | {"hidden_size": 144, "head_dim": 32, "use_sliding_window": True, "sliding_window": 20}
        | {"layer_types": ["sliding_attention", "full_attention"]},
        fp8=True,
    ),
    "qwen3-moe": Family(
        "qwen3_moe",
        SIX_HEADS
        | {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 8}
        | {"norm_topk_prob": True, "mlp_only_layers": [0]},
    ),
    "cache-fp8": Family("deepseek_v3", {}, cache_dtype="fp8", cache_scales=("k_scale",)),
    "cache-fp8-ds-mla": Family("deepseek_v3", {"kv_lora_rank": 138}, cache_dtype="fp8_ds_mla"),
    "cache-fp8-llama": Family(
        "llama", SIX_HEADS, cache_dtype="fp8", cache_scales=("k_proj.k_scale", "v_proj.v_scale")
    ),
}


def randomize(model: torch.nn.Module) -> None:
    """Gives every weight a visible effect, which the usual small initial values would not have."""
    for name, tensor in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            tensor.uniform_(-1.0, -0.5)  # negative sums show how the losing groups are masked
        elif name.endswith("_proj.bias"):
            tensor.normal_(std=0.5)
        elif tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("q_a_proj.weight"):
            tensor.normal_(std=0.003 * tensor.shape[-1] ** -0.5)  # so that its norm's epsilon shows
        else:
            tensor.normal_(std=1.5 * tensor.shape[-1] ** -0.5)


def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the FP8 codes, their block scales, and the weight that the two stand for."""
    rows, columns = weight.shape
    scales = torch.stack(
        [
            torch.stack([block.abs().max() for block in torch.split(band, FP8_BLOCK, 1)])
            for band in torch.split(weight, FP8_BLOCK)
        ]
    )
    scales = scales / FP8_MAX * torch.empty_like(scales).uniform_(1, 4)
    spread = scales.repeat_interleave(FP8_BLOCK, 0).repeat_interleave(FP8_BLOCK, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def split_into_fp8(folder: Path) -> dict[str, torch.Tensor]:
    """Leaves the dequantised weights in the folder, and returns the FP8 checkpoint's tensors."""
    plain = load_file(folder / "model.safetensors")
    quantized = dict(plain)
    for name in sorted(name for name in plain if "_proj" in name):
        quantized[name], quantized[name + "_scale_inv"], plain[name] = quantize(plain[name].float())
    save_file(plain, folder / "model.safetensors", metadata={"format": "pt"})
    return quantized


def cache_scale(layer: int, index: int) -> float:
    """Small enough in the first layer that some keys saturate."""
    return 0.005 * (1 + 20 * layer + 2 * index)


def through_fp8(values: torch.Tensor, scale: torch.Tensor | float) -> torch.Tensor:
    return (values / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).float() * scale


def through_tile(tile: torch.Tensor) -> torch.Tensor:
    least = (tile.abs().amax(-1, keepdim=True) / FP8_MAX).clamp(min=1e-4)
    return through_fp8(tile, least.log2().ceil().exp2())


class RoundingCache(DynamicCache):
    """Returns what an FP8 cache would: keys and values, or latents and rotated keys."""

    def __init__(self, family: Family) -> None:
        super().__init__()
        self.family = family

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: object,
        **kwargs: object,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.family.cache_dtype == "fp8_ds_mla":
            tiles = [through_tile(tile) for tile in torch.split(key_states, FP8_BLOCK, -1)]
            return torch.cat(tiles, -1), value_states.bfloat16().float()
        key_scale = cache_scale(layer_idx, 0)
        value_scale = cache_scale(layer_idx, len(self.family.cache_scales) - 1)
        return through_fp8(key_states, key_scale), through_fp8(value_states, value_scale)


def add_cache_scales(folder: Path, names: tuple[str, ...]) -> None:
    tensors = load_file(folder / "model.safetensors") | {
        f"model.layers.{layer}.self_attn.{name}": torch.tensor(cache_scale(layer, index))
        for layer in range(COMMON["num_hidden_layers"])
        for index, name in enumerate(names)
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def write_expected(folder: Path, family: Family) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    lines = []
    for prompt, output in TRACE_LENGTHS:
        tokens = torch.randint(COMMON["vocab_size"], (prompt + output,))
        cache = None if family.cache_dtype == "auto" else RoundingCache(family)
        logprobs = model(tokens[None], cache=cache).logits[0, prompt - 1 : -1].log_softmax(-1)
        trace = {
            "id": f"{prompt}+{output}",
            "prompt_token_ids": tokens[:prompt].tolist(),
            "output_token_ids": tokens[prompt:].tolist(),
            "logprobs": [round(x, 6) for x in logprobs[range(output), tokens[prompt:]].tolist()],
        }
        lines.append(json.dumps(trace) + "\n")
    (folder / "expected.jsonl").write_text("".join(lines))


def change_config(folder: Path, **changes: object) -> None:
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def respell_config(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_family(folder: Path, family: Family) -> None:
    torch.manual_seed(0)
    shutil.rmtree(folder, ignore_errors=True)
    common = COMMON if family.model_type in GROUPED_QUERY_TYPES else COMMON | LATENT
    config = AutoConfig.for_model(family.model_type, **(common | family.config))
    model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    randomize(model)
    model.to(family.dtype).save_pretrained(folder, **family.save)
    (folder / "generation_config.json").unlink()
    if family.old_spelling:
        respell_config(folder)
    quantized = split_into_fp8(folder) if family.fp8 else None
    write_expected(folder, family)
    if family.cache_scales:
        add_cache_scales(folder, family.cache_scales)
    if quantized:
        save_file(quantized, folder / "model.safetensors", metadata={"format": "pt"})
        method = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [FP8_BLOCK] * 2}
        change_config(folder, quantization_config=method)
    if family.published_type:
        change_config(folder, model_type=family.published_type)


def main() -> None:
    with torch.no_grad():
        for name in sys.argv[1:] or FAMILIES:
            write_family(HERE / name, FAMILIES[name])


if __name__ == "__main__":
    main()
