"""A plain replay of speculative rounds, one request at a time, to check specsim against.

It shares no code with specsim or with training. RoPE, the norms and the experts are transformers'.
"""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM


class Model:
    """The checkpoint in fp32. transformers has no MTP layer, but loads it as one more layer."""

    def __init__(self, folder: Path) -> None:
        config: Any = DeepseekV3Config.from_pretrained(folder)
        self.mtp_index: int = config.num_hidden_layers
        self.config = deepcopy(config)
        self.config.num_hidden_layers += 1
        loaded: Any = DeepseekV3ForCausalLM.from_pretrained(
            folder, config=self.config, dtype=torch.float32
        )
        self.trunk, self.head = loaded.model, loaded.lm_head
        self.tensors = load_file(folder / "model.safetensors")

    def mtp_weight(self, name: str) -> Tensor:
        return self.tensors[f"model.layers.{self.mtp_index}.{name}.weight"].float()

    def mtp_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.mtp_weight(name), self.config.rms_norm_eps)

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """x is [row, head, width], with interleaved pairs."""
        tables = self.trunk.rotary_emb(x, positions[None])
        cos, sin = (table[0, :, None, : x.shape[-1] // 2] for table in tables)
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.cat([even * cos - odd * sin, odd * cos + even * sin], -1)


class Request:
    """One request's latent cache, zeroed, and the passes that read and write it."""

    def __init__(self, model: Model, slots: int) -> None:
        self.model = model
        width = model.config.kv_lora_rank + model.config.qk_rope_head_dim
        self.cache = torch.zeros(model.mtp_index + 1, slots, width)

    def attend(self, index: int, x: Tensor, start: int, extra_slots: int) -> Tensor:
        config, cache = self.model.config, self.cache[index]
        weights = self.model.trunk.layers[index].self_attn
        heads, nope, rank = config.num_attention_heads, config.qk_nope_head_dim, config.kv_lora_rank
        positions = start + torch.arange(len(x))
        compressed = weights.kv_a_proj_with_mqa(x)
        cache[positions, :rank] = weights.kv_a_layernorm(compressed[:, :rank])
        cache[positions, rank:] = self.model.rotate(compressed[:, None, rank:], positions)[:, 0]

        query = weights.q_b_proj(weights.q_a_layernorm(weights.q_a_proj(x))).view(len(x), heads, -1)
        up = weights.kv_b_proj.weight.view(heads, -1, rank)
        absorbed = torch.einsum("rhn,hnl->rhl", query[..., :nope], up[:, :nope])
        query = torch.cat([absorbed, self.model.rotate(query[..., nope:], positions)], -1)
        unseen = torch.arange(len(cache)) > (positions + extra_slots)[:, None, None]
        logits = (query @ cache.T * weights.scaling).masked_fill(unseen, -torch.inf)
        mixed = torch.einsum("rhl,hvl->rhv", logits.softmax(-1) @ cache[:, :rank], up[:, nope:])
        output: Tensor = weights.o_proj(mixed.flatten(1))
        return output

    def layer(self, index: int, x: Tensor, start: int, extra_slots: int = 0) -> Tensor:
        weights = self.model.trunk.layers[index]
        x = x + self.attend(index, weights.input_layernorm(x), start, extra_slots)
        update: Tensor = weights.mlp(weights.post_attention_layernorm(x)[None])[0]
        return x + update

    def target(self, tokens: list[int], start: int) -> Tensor:
        """The states after the final norm of rows at positions `start` and up."""
        x: Tensor = self.model.trunk.embed_tokens(torch.tensor(tokens))
        for index in range(self.model.mtp_index):
            x = self.layer(index, x, start)
        states: Tensor = self.model.trunk.norm(x)
        return states

    def drafter(
        self, tokens: list[int], states: Tensor, start: int, extra_slots: int = 0
    ) -> Tensor:
        model = self.model
        embedded = model.trunk.embed_tokens(torch.tensor(tokens))
        if start == 0:
            embedded[0] = 0
        joined = torch.cat([model.mtp_norm("enorm", embedded), model.mtp_norm("hnorm", states)], -1)
        x = self.layer(model.mtp_index, joined @ model.mtp_weight("eh_proj").T, start, extra_slots)
        return model.mtp_norm("shared_head.norm", x)

    def draft(self, state: Tensor, newest: int, count: int, extra_slots: int) -> list[int]:
        drafts = [int(self.model.head(state).argmax())]
        for position in range(newest, newest + count - 1):
            state = self.drafter(drafts[-1:], state[None], position, extra_slots)[0]
            drafts.append(int(self.model.head(state).argmax()))
        return drafts


def matching_prefix(drafts: list[int], recorded: list[int]) -> int:
    limit = min(len(drafts), len(recorded))
    return next((i for i in range(limit) if drafts[i] != recorded[i]), limit)


@torch.no_grad()
def accepted_per_round(
    model: Model, prompt: list[int], output: list[int], draft_length: int, stale: bool
) -> list[int]:
    """Replays one trace as `padding = padded` does or, if `stale`, as `padded_stale` does."""
    tokens, newest, rejected = prompt + output, len(prompt), 0
    request = Request(model, len(tokens) + 2 * draft_length)
    state = request.drafter(tokens[1 : newest + 1], request.target(prompt, 0), 0)[-1]
    rounds = []
    while newest < len(tokens) - 1:
        drafts = request.draft(state, newest, draft_length, rejected if stale else 0)
        states = request.target([tokens[newest], *drafts], newest)
        accepted = matching_prefix(drafts, tokens[newest + 1 :])
        rejected = draft_length - accepted
        rows = [*tokens, 0][newest + 1 : newest + accepted + 2]
        if rejected:
            rows += [*drafts[accepted + 1 :], 0]
        state = request.drafter(rows, states[: len(rows)], newest)[accepted]
        newest += accepted + 1
        rounds.append(accepted)
    return rounds
