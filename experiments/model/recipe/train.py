"""Train the model for a fixed time and write model.safetensors."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from config import CATEGORIES, Config, read_config
from network import Network, load, save
from optimizer import Optimizer

DRAFT_STEPS = 3
DRAFT_LOSS_WEIGHT = 0.25  # of each step
FINAL_GAIN_SPREAD = 5.0
DRAFTER_GAIN_SPREAD = 1.5
WARM_UP_STEPS = 100
DECAY_FRACTION = 0.6
HELD_OUT_FRACTION = 0.02
HELD_OUT_BATCHES = 16
REPORT_SECONDS = 10


def log_uniform(count: int, spread: float) -> Tensor:
    return torch.pow(spread, 2 * torch.rand(count) - 1)


@torch.no_grad()
def new_network(config: Config) -> Network:
    network = Network(config)
    for name, weight in network.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight")):
            nn.init.normal_(weight, std=0.002)
    # Equal gains would hide a state taken before its norm, so these are spread out and frozen.
    gains = log_uniform(config.hidden_size, FINAL_GAIN_SPREAD)
    drafter_gains = gains * log_uniform(config.hidden_size, DRAFTER_GAIN_SPREAD)
    drafter_norm = f"model.layers.{config.num_hidden_layers}.shared_head.norm.weight"
    network.model.norm.weight.copy_(gains).requires_grad_(False)
    network.get_parameter(drafter_norm).copy_(drafter_gains).requires_grad_(False)
    return network


def read_corpus(folder: Path, device: str) -> tuple[list[Tensor], list[Tensor]]:
    """Each category's training tokens, and its held-out tokens."""
    streams = [
        torch.from_numpy(np.load(folder / f"{category}.npy").astype(np.int64)).to(device)
        for category in CATEGORIES
    ]
    parts = [s.tensor_split([int(len(s) * (1 - HELD_OUT_FRACTION))]) for s in streams]
    return [part[0] for part in parts], [part[1] for part in parts]


def fill(batch: Tensor, streams: list[Tensor], config: Config) -> None:
    """Random windows, equally many from each stream. Each starts with <bos>, as a prompt does."""
    for rows, stream in zip(batch.chunk(len(streams)), streams, strict=True):
        windows = stream.unfold(0, batch.shape[1], 1)
        rows.copy_(windows[torch.randint(len(windows), (len(rows),), device=batch.device)])
    batch[:, 0].fill_(config.bos_token_id)


def captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        losses = step()

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay


def describe(losses: Tensor) -> str:
    target, *drafts = (f"{loss:.3f}" for loss in losses.tolist())
    return f"target {target}, draft steps {' '.join(drafts)}"


def train(
    network: Network,
    streams: list[Tensor],
    batch: Tensor,
    folder: Path,
    seconds: float,
    eager: bool,
) -> None:
    """Saves to `folder` at each report, so that a late failure keeps the weights."""
    optimizer = Optimizer(network, batch.device.type)

    def eager_step() -> Tensor:
        network.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=batch.is_cuda, cache_enabled=False):
            losses = network.losses(batch, DRAFT_STEPS)
        torch.autograd.backward(losses[0] + DRAFT_LOSS_WEIGHT * losses[1:].sum())
        optimizer.step()
        return losses.detach()

    fill(batch, streams, network.config)
    step = eager_step if eager or not batch.is_cuda else captured(eager_step)
    start, steps, next_report = time.monotonic(), 0, 0.0
    while (elapsed := time.monotonic() - start) < seconds:
        steps += 1
        decay = (1 - elapsed / seconds) / DECAY_FRACTION
        optimizer.schedule.fill_(min(1, steps / WARM_UP_STEPS, decay))
        fill(batch, streams, network.config)
        losses = step().cpu()
        if not losses.isfinite().all():
            raise SystemExit(f"step {steps}: the loss is not finite: {describe(losses)}")
        if elapsed >= next_report:
            print(f"{elapsed:.0f} s, step {steps}: {describe(losses)}")
            save(network, folder)
            next_report += REPORT_SECONDS
    save(network, folder)
    print(f"trained for {steps} steps")


@torch.no_grad()
def held_out_losses(network: Network, stream: Tensor, batch: Tensor) -> Tensor:
    losses = []
    for _ in range(HELD_OUT_BATCHES):
        fill(batch, [stream], network.config)
        losses.append(network.losses(batch, DRAFT_STEPS))
    return torch.stack(losses).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="holds config.json; gets model.safetensors")
    parser.add_argument("corpus", type=Path, help="the folder that corpus.py wrote")
    parser.add_argument("--seconds", type=float, default=155)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--eager", action="store_true", help="do not capture a CUDA graph")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # FlashAttention needs no compiling at start
    training, held_out = read_corpus(args.corpus, device)
    batch = training[0].new_empty(args.batch, args.context + DRAFT_STEPS + 1)
    network = new_network(read_config(args.model)).to(device)

    torch.set_float32_matmul_precision("high")
    train(network, training, batch, args.model, args.seconds, args.eager)

    torch.set_float32_matmul_precision("highest")
    saved = load(args.model, device)
    for category, stream in zip(CATEGORIES, held_out, strict=True):
        print(f"held-out {category}: {describe(held_out_losses(saved, stream, batch))}")


if __name__ == "__main__":
    main()
