"""Multi-head latent attention with YaRN, in the expanded form that trains fastest."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from config import Config

KeyValue = tuple[Tensor, Tensor]  # each [batch, row, head, width]
HEAD_WIDTH_STEP = 8  # FlashAttention takes multiples of this


class Norm(nn.RMSNorm):
    """RMS norm in fp32, whatever autocast made of its input."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def rotations(config: Config) -> Tensor:
    """YaRN's rotation of each pair at each position, as (cos, sin): [position, 1, pair, 2]."""
    yarn, pairs = config.rope_scaling, config.qk_rope_head_dim // 2

    def pair_that_turns(times: float) -> float:
        wavelength = yarn["original_max_position_embeddings"] / times
        return pairs * math.log(wavelength / math.tau, config.rope_theta)

    low = math.floor(pair_that_turns(yarn["beta_fast"]))
    high = math.ceil(pair_that_turns(yarn["beta_slow"]))
    pair = torch.arange(pairs)
    plain = config.rope_theta ** (-pair / pairs)
    frequency = torch.lerp(plain, plain / yarn["factor"], ((pair - low) / (high - low)).clamp(0, 1))
    angle = torch.arange(config.max_position_embeddings)[:, None, None] * frequency
    return torch.stack([angle.cos(), angle.sin()], -1)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    pairs = torch.view_as_complex(torch.unflatten(x.float().contiguous(), -1, (-1, 2)))
    return torch.view_as_real(pairs * torch.view_as_complex(rotation)).flatten(-2).to(x.dtype)


def causal(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    width = value.shape[-1]
    value = functional.pad(value, (0, key.shape[-1] - width))  # FlashAttention wants one width
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
    return mixed.transpose(1, 2)[..., :width]


def chained(query: Tensor, steps: list[KeyValue], scale: float) -> Tensor:
    """Row i attends to rows 0..i of the first step and to row i of each later step, as drafts do.

    One extra key stands for all the later steps, so plain causal attention serves. An extra query
    column makes its logit their log-sum-exp, and an extra value column returns the weight it got.
    """
    (key, value), *tail = steps
    logits = torch.stack([(query * k).sum(-1, dtype=torch.float32) for k, _ in tail], -1) * scale
    tail_weights = logits.softmax(-1)
    tail_mixed = sum(tail_weights[..., step, None] * v for step, (_, v) in enumerate(tail))

    key_width, value_width = key.shape[-1], value.shape[-1]
    first_row_and_last_columns = (0, HEAD_WIDTH_STEP, 0, 0, 1, 0)
    query, key, value = (functional.pad(x, first_row_and_last_columns) for x in (query, key, value))
    query[:, 1:, :, key_width] = logits.logsumexp(-1) / scale
    key[:, 0, :, key_width].fill_(1)
    value[:, 0, :, value_width].fill_(1)
    mixed = causal(query, key, value, scale)[:, 1:]
    return mixed[..., :value_width] + mixed[..., value_width, None] * tail_mixed


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        hidden, heads = config.hidden_size, config.num_attention_heads
        nope, rope, value = config.qk_nope_head_dim, config.qk_rope_head_dim, config.v_head_dim
        self.q_a_proj = linear(hidden, config.q_lora_rank)
        self.q_a_layernorm = Norm(config.q_lora_rank, config.rms_norm_eps)
        self.q_b_proj = linear(config.q_lora_rank, heads * (nope + rope))
        self.kv_a_proj_with_mqa = linear(hidden, config.kv_lora_rank + rope)
        self.kv_a_layernorm = Norm(config.kv_lora_rank, config.rms_norm_eps)
        self.kv_b_proj = linear(config.kv_lora_rank, heads * (nope + value))
        self.o_proj = linear(heads * value, hidden)
        yarn = config.rope_scaling
        mscale = 1 + 0.1 * yarn["mscale_all_dim"] * math.log(yarn["factor"])
        self.scale = mscale**2 / math.sqrt(nope + rope)

    def forward(self, x: Tensor, rotation: Tensor, steps: list[KeyValue]) -> Tensor:
        """`steps` holds the keys and values of this layer's earlier draft steps, and gains ours."""
        config, heads = self.config, self.config.num_attention_heads
        nope, rope = config.qk_nope_head_dim, config.qk_rope_head_dim
        query = self.q_b_proj(self.q_a_layernorm(self.q_a_proj(x))).unflatten(-1, (heads, -1))
        query_nope, query_rope = query.split([nope, rope], -1)
        query = torch.cat([query_nope, rotate(query_rope, rotation)], -1)

        latent, key_rope = self.kv_a_proj_with_mqa(x).split([config.kv_lora_rank, rope], -1)
        expanded = self.kv_b_proj(self.kv_a_layernorm(latent)).unflatten(-1, (heads, -1))
        key_nope, value = expanded.split([nope, config.v_head_dim], -1)
        key_rope = rotate(key_rope[:, :, None], rotation).expand(-1, -1, heads, -1)
        key = torch.cat([key_nope, key_rope], -1)

        steps.append((key, value))
        if len(steps) == 1:
            mixed = causal(query, key, value, self.scale)
        else:
            mixed = chained(query, steps, self.scale)
        output: Tensor = self.o_proj(mixed.flatten(2))
        return output
