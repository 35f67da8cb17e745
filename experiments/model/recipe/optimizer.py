"""Muon for the hidden matrices and AdamW for the rest, in a form that a CUDA graph can hold."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from feedforward import Router

MUON_RATE = 0.012
MUON_MOMENTUM = 0.95
MUON_DECAY = 0.05
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic
NEWTON_SCHULZ_STEPS = 5
ADAM_RATES = {"embed_tokens": 0.03, "lm_head": 0.002, "norm": 0.003, "gate.weight": 0.001}
ROUTER_BIAS_RATE = 0.001
MAX_GRADIENT_NORM = 1.0


def orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x: Tensor = matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    """Updates matrices of one shape as a batch."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        self.momentum = torch.zeros_like(torch.stack(weights))

    def step(self, rate: Tensor) -> None:
        gradient = torch.stack([w.grad for w in self.weights if w.grad is not None])
        self.momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        rows, columns = gradient.shape[1:]
        update = orthogonalised(gradient.lerp(self.momentum, MUON_MOMENTUM))
        update = update * max(1, rows / columns) ** 0.5 + MUON_DECAY * torch.stack(self.weights)
        for weight, change in zip(self.weights, rate * update, strict=True):
            weight -= change


class Optimizer:
    def __init__(self, network: nn.Module, device: str) -> None:
        self.network = network
        self.schedule = torch.zeros((), device=device)  # the fraction of the peak rates to use
        adam: dict[float, list[Tensor]] = defaultdict(list)
        muon: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for name, weight in network.named_parameters():
            rate = next((rate for part, rate in ADAM_RATES.items() if part in name), None)
            if weight.requires_grad:
                (adam[rate] if rate else muon[weight.shape]).append(weight)
        self.muons = [Muon(weights) for weights in muon.values()]
        groups = [{"params": w, "peak": r, "lr": self.schedule.clone()} for r, w in adam.items()]
        self.adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.95), weight_decay=0.01, fused=True, capturable=device == "cuda"
        )

    @torch.no_grad()
    def step(self) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        for group in self.adam.param_groups:
            group["lr"].copy_(self.schedule * group["peak"])
        self.adam.step()
        for muon in self.muons:
            muon.step(self.schedule * MUON_RATE)
        for module in self.network.modules():
            if isinstance(module, Router):
                module.rebalance(self.schedule * ROUTER_BIAS_RATE)
