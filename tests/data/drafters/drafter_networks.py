"""EAGLE-3, DFlash, DSpark and an MTP layer in plain PyTorch, by the rules of vLLM 0.35.

Nothing is cached: each draft runs over the whole text. No config is read either, so that a mistake
in reading one is not shared with specsim.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional


@dataclass
class Target:
    """What a drafter may take from its target, for a text without its newest token."""

    taps: Sequence[Tensor]  # the input of each layer, then the last one's output
    normed: Tensor
    embedding: Tensor
    head: Tensor


@dataclass
class Proposal:
    tokens: list[int] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    least_gap: float = torch.inf  # between two logits whose order decides a draft

    def note_gap(self, logits: Tensor, rank: int) -> None:
        best = logits.topk(rank + 1).values
        self.least_gap = min(self.least_gap, float(best[-2] - best[-1]))


@dataclass(kw_only=True)
class Network:
    """A tensor that `weights` lacks is drawn when it is first used."""

    taps: Sequence[int] = ()
    hidden: int = 24
    layers: int = 1
    heads: int = 4
    key_heads: int = 2
    head_size: int = 8
    mlp_width: int = 32
    latent: int = 0  # MLA's; its keys then have `head_size` values without RoPE, and as many with
    query_rank: int = 0
    head_norms: bool = False
    biases: bool = False
    theta: float = 1e4
    adjacent_pairs: bool = False
    windows: Sequence[int] = ()  # by layer; 0 is none
    epsilon: float = 1e-6
    latent_epsilon: float = 1e-6
    own_embedding: bool = False
    own_head: bool = False
    reduced: int = 0  # the size of a reduced vocabulary
    logit_scale: float = 1
    weights: dict[str, Tensor] = field(default_factory=dict)

    def weight(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> Tensor:
        if name not in self.weights:
            self.weights[name] = (mean + spread * torch.randn(shape)).bfloat16()
        assert self.weights[name].shape == shape, name
        return self.weights[name].float()

    def linear(self, name: str, x: Tensor, rows: int, bias: bool = False) -> Tensor:
        columns = x.shape[-1]
        y = x @ self.weight(f"{name}.weight", rows, columns, spread=1.5 * columns**-0.5).T
        return y + self.weight(f"{name}.bias", rows, spread=0.5) if bias else y

    def norm(self, name: str, x: Tensor, epsilon: float = 0) -> Tensor:
        gain = self.weight(f"{name}.weight", x.shape[-1], mean=1, spread=0.4)
        return functional.rms_norm(x, gain.shape, gain, epsilon or self.epsilon)

    def rotate(self, x: Tensor, first: int) -> Tensor:
        half = x.shape[-1] // 2
        positions = torch.arange(first, first + len(x))[:, None, None]
        angle = positions * self.theta ** (-torch.arange(half) / half)
        adjacent = self.adjacent_pairs or self.latent
        a, b = (x[..., 0::2], x[..., 1::2]) if adjacent else x.chunk(2, -1)
        return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)

    def by_head(self, name: str, x: Tensor, heads: int, size: int) -> Tensor:
        return self.linear(name, x, heads * size, self.biases).unflatten(-1, (heads, size))

    def grouped_heads(self, at: str, x: Tensor, first: int) -> tuple[Tensor, Tensor, Tensor]:
        query = self.by_head(f"{at}.q_proj", x[first:], self.heads, self.head_size)
        key = self.by_head(f"{at}.k_proj", x, self.key_heads, self.head_size)
        value = self.by_head(f"{at}.v_proj", x, self.key_heads, self.head_size)
        if self.head_norms:
            query, key = self.norm(f"{at}.q_norm", query), self.norm(f"{at}.k_norm", key)
        group = self.heads // self.key_heads
        key, value = (y.repeat_interleave(group, 1) for y in (self.rotate(key, 0), value))
        return self.rotate(query, first), key, value

    def latent_heads(self, at: str, x: Tensor, first: int) -> tuple[Tensor, Tensor, Tensor]:
        size, query = self.head_size, x[first:]
        if self.query_rank:
            query = self.linear(f"{at}.q_a_proj", query, self.query_rank)
            query = self.norm(f"{at}.q_a_layernorm", query, self.latent_epsilon)
        name = "q_b_proj" if self.query_rank else "q_proj"
        plain, turned = self.by_head(f"{at}.{name}", query, self.heads, 2 * size).chunk(2, -1)
        down = self.linear(f"{at}.kv_a_proj_with_mqa", x, self.latent + size)
        latent = self.norm(f"{at}.kv_a_layernorm", down[:, :-size], self.latent_epsilon)
        key, value = self.by_head(f"{at}.kv_b_proj", latent, self.heads, 2 * size).chunk(2, -1)
        shared = self.rotate(down[:, None, -size:], 0).expand(-1, self.heads, -1)
        return (
            torch.cat([plain, self.rotate(turned, first)], -1),
            torch.cat([key, shared], -1),
            value,
        )

    def layer(
        self, at: str, index: int, residual: Tensor, inputs: Tensor, causal: bool = True
    ) -> Tensor:
        """`inputs` has a row for each position, and `residual` for the last ones, which ask."""
        first = len(inputs) - len(residual)
        project = self.latent_heads if self.latent else self.grouped_heads
        query, key, value = project(f"{at}.self_attn", inputs, first)
        behind = torch.arange(first, len(inputs))[:, None] - torch.arange(len(inputs))
        window = self.windows[index] if self.windows else 0
        seen = (behind.abs() < (window or len(inputs))) & ((behind >= 0) | (not causal))
        scores = torch.einsum("qhd,khd->hqk", query, key) * query.shape[-1] ** -0.5
        mixed = torch.einsum("hqk,khd->qhd", scores.where(seen, -torch.inf).softmax(-1), value)
        x = residual + self.linear(
            f"{at}.self_attn.o_proj", mixed.flatten(1), self.hidden, self.biases
        )
        normed = self.norm(f"{at}.post_attention_layernorm", x)
        gate, up = (
            self.linear(f"{at}.mlp.{n}_proj", normed, self.mlp_width) for n in ("gate", "up")
        )
        return x + self.linear(f"{at}.mlp.down_proj", functional.silu(gate) * up, self.hidden)

    def embed(self, target: Target, tokens: Sequence[int]) -> Tensor:
        table = target.embedding
        if self.own_embedding:
            table = self.weight("embed_tokens.weight", len(table), self.hidden)
        return table[list(tokens)]

    def logits(self, target: Target, z: Tensor) -> Tensor:
        if self.own_head or self.reduced:
            return self.linear("lm_head", z, self.reduced or len(target.head))
        return z @ target.head.T

    def pick(self, target: Target, logits: Tensor, proposal: Proposal) -> None:
        index = int(logits.argmax())
        if self.reduced and "d2t" not in self.weights:
            kept = torch.randperm(len(target.head))[: self.reduced].sort().values
            self.weights["d2t"] = kept - torch.arange(self.reduced)
            self.weights["t2d"] = torch.isin(torch.arange(len(target.head)), kept)
        proposal.tokens.append(index + (int(self.weights["d2t"][index]) if self.reduced else 0))
        proposal.confidences.append(float((self.logit_scale * logits).softmax(-1).max()))
        proposal.note_gap(logits, 1)

    def propose(self, target: Target, text: list[int], length: int) -> Proposal:
        raise NotImplementedError


@dataclass(kw_only=True)
class Eagle3(Network):
    first_layer: str = "midlayer"
    norm_before_fc: bool = False
    tap_norms: Sequence[str] = ()
    norm_before_residual: bool = False
    norm_output: bool = False

    def target_state(self, target: Target) -> Tensor:
        if not self.taps:
            return target.normed
        x = torch.cat([target.taps[tap] for tap in self.taps], -1)
        if self.norm_before_fc:
            x = self.norm("input_norm", x)
        if self.tap_norms:
            parts = zip(self.tap_norms, x.chunk(len(self.taps), -1), strict=True)
            x = torch.cat([self.norm(name, part) for name, part in parts], -1)
        return self.linear("fc", x, self.hidden)

    def propose(self, target: Target, text: list[int], length: int) -> Proposal:
        proposal, states, at = Proposal(), self.target_state(target), self.first_layer
        for _ in range(length):
            embedded = self.embed(target, text[1:] + proposal.tokens)
            normed = self.norm(f"{at}.hidden_norm", states)
            inputs = torch.cat([self.norm(f"{at}.input_layernorm", embedded), normed], -1)
            x = self.layer(at, 0, normed if self.norm_before_residual else states, inputs)
            for i in range(1, self.layers):
                x = self.layer(f"layers.{i}", i, x, self.norm(f"layers.{i}.input_layernorm", x))
            z = self.norm("norm", x)
            self.pick(target, self.logits(target, z[-1]), proposal)
            states = torch.cat([states, (z if self.norm_output else x)[-1:]])
        return proposal


@dataclass(kw_only=True)
class Mtp(Network):
    """With a dense MLP."""

    at: str = "model.layers.0"
    zeroes_first_embedding: bool = True

    def propose(self, target: Target, text: list[int], length: int) -> Proposal:
        proposal, states, at = Proposal(), target.normed, self.at
        for _ in range(length):
            embedded = self.embed(target, text[1:] + proposal.tokens)
            embedded[0] *= not self.zeroes_first_embedding
            halves = [self.norm(f"{at}.enorm", embedded), self.norm(f"{at}.hnorm", states)]
            x = self.linear(f"{at}.eh_proj", torch.cat(halves, -1), self.hidden)
            x = self.layer(at, 0, x, self.norm(f"{at}.input_layernorm", x))
            z = self.norm(f"{at}.shared_head.norm", x)
            self.pick(target, self.logits(target, z[-1]), proposal)
            states = torch.cat([states, z[-1:]])
        return proposal


@dataclass(kw_only=True)
class Block(Network):
    """DFlash, or with one of its two heads DSpark."""

    mask_token: int = 47
    own_mask: bool = False
    causal: Sequence[bool] = ()  # by layer; without it, none is
    from_anchor: bool = False
    names: Sequence[str] = ("fc", "hidden_norm", "norm")
    markov_rank: int = 0
    top_k: int = 0
    confidence_head: bool = False
    confidence_with_markov: bool = False

    def block_states(self, target: Target, anchor: int, length: int) -> Tensor:
        projection, context_norm, final_norm = self.names
        context = target.normed
        if self.taps:
            joined = torch.cat([target.taps[tap] for tap in self.taps], -1)
            context = self.linear(projection, joined, self.hidden)
        context = self.norm(context_norm, context)
        tokens = [anchor] + [self.mask_token] * (length - self.from_anchor)
        x = self.embed(target, tokens)
        if self.own_mask:
            x[torch.tensor(tokens) == self.mask_token] = self.weight("mask_embedding", self.hidden)
        for i in range(self.layers):
            inputs = torch.cat([context, self.norm(f"layers.{i}.input_layernorm", x)])
            x = self.layer(f"layers.{i}", i, x, inputs, bool(self.causal) and self.causal[i])
        return self.norm(final_norm, x)[-length:]

    def propose(self, target: Target, text: list[int], length: int) -> Proposal:
        proposal = Proposal()
        for z in self.block_states(target, text[-1], length):
            logits = self.logits(target, z)
            if self.top_k:
                proposal.note_gap(logits, self.top_k)
                logits = logits.where(logits >= logits.topk(self.top_k).values[-1], -torch.inf)
            if self.markov_rank:
                shape = len(target.head), self.markov_rank
                before = (text + proposal.tokens)[-1]
                markov = self.weight("markov_head.markov_w1.weight", *shape)[before]
                logits = logits + self.linear("markov_head.markov_w2", markov, len(logits))
            self.pick(target, logits, proposal)
            if self.confidence_head:
                seen = torch.cat([z, markov]) if self.confidence_with_markov else z
                chance = self.linear("confidence_head.proj", seen, 1, bias=True).sigmoid()
                proposal.confidences[-1] = float(chance)
        return proposal
