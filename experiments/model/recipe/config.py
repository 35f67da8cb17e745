"""The fields of a DeepSeek-V3 config.json that the recipe reads."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

CATEGORIES = ("code", "prose")


@dataclass(frozen=True)
class Config:
    vocab_size: int
    bos_token_id: int
    eos_token_id: int
    hidden_size: int
    rms_norm_eps: float
    num_hidden_layers: int
    num_attention_heads: int
    q_lora_rank: int
    kv_lora_rank: int
    qk_nope_head_dim: int
    qk_rope_head_dim: int
    v_head_dim: int
    max_position_embeddings: int
    rope_theta: float
    rope_scaling: dict[str, float]
    intermediate_size: int
    first_k_dense_replace: int
    moe_intermediate_size: int
    n_routed_experts: int
    n_shared_experts: int
    num_experts_per_tok: int
    n_group: int
    topk_group: int
    routed_scaling_factor: float


def read_config(folder: Path) -> Config:
    values = json.loads((folder / "config.json").read_text())
    return Config(**{field.name: values[field.name] for field in fields(Config)})
