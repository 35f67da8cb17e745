"""The dense MLP and the mixture of experts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from attention import linear
from config import Config


class Mlp(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.gate_proj = linear(hidden, width)
        self.up_proj = linear(hidden, width)
        self.down_proj = linear(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return output


class Router(nn.Module):
    """Grouped sigmoid routing, balanced by a bias rather than by a loss (noaux_tc)."""

    e_score_correction_bias: Tensor
    load: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(0.02 * torch.randn(config.n_routed_experts, config.hidden_size))
        self.register_buffer("e_score_correction_bias", torch.zeros(config.n_routed_experts))
        self.register_buffer("load", torch.zeros(config.n_routed_experts), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Each expert's weight, 0 where it is not chosen: [batch, row, expert]."""
        with torch.autocast(x.device.type, enabled=False):
            scores = functional.linear(x, self.weight).sigmoid()
        chosen = self.choose(scores.detach() + self.e_score_correction_bias)
        self.load += chosen.sum((0, 1))
        weights = scores * chosen
        return weights * self.config.routed_scaling_factor / (weights.sum(-1, keepdim=True) + 1e-20)

    def choose(self, scores: Tensor) -> Tensor:
        groups = torch.unflatten(scores, -1, (self.config.n_group, -1))
        open_groups = largest((groups * largest(groups, 2)).sum(-1), self.config.topk_group)
        candidates = (groups * open_groups[..., None]).flatten(-2)
        return largest(candidates, self.config.num_experts_per_tok)

    def rebalance(self, rate: Tensor) -> None:
        bias = self.e_score_correction_bias
        bias += rate * (self.load.mean() - self.load).sign()
        # Engines mask closed groups with 0 or with -inf; they agree while no score is negative.
        bias -= bias.min()
        self.load.zero_()


def largest(scores: Tensor, count: int) -> Tensor:
    """Marks the `count` largest of each row. On rows this short it is faster than topk."""
    return (scores[..., None, :] > scores[..., None]).sum(-1) < count


class Moe(nn.Module):
    """Runs every expert on every row, as one wide MLP: shapes stay fixed, so a graph holds it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        hidden, width = config.hidden_size, config.moe_intermediate_size
        self.gate = Router(config)
        self.experts = nn.ModuleList(Mlp(hidden, width) for _ in range(config.n_routed_experts))
        self.shared_experts = Mlp(hidden, width * config.n_shared_experts)

    def joined(self, name: str, dim: int) -> Tensor:
        return torch.cat([expert.get_parameter(f"{name}.weight") for expert in self.experts], dim)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = (functional.linear(x, self.joined(name, 0)) for name in ("gate_proj", "up_proj"))
        inner = torch.unflatten(functional.silu(gate) * up, -1, (len(self.experts), -1))
        inner = inner * self.gate(x).to(inner.dtype)[..., None]
        shared: Tensor = self.shared_experts(x)
        return shared + functional.linear(inner.flatten(-2), self.joined("down_proj", 1))
