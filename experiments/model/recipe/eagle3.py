"""Train an EAGLE-3 drafter, in SpecForge's format, to imitate the saved model on its own text."""

import argparse
import json
import subprocess
import tempfile
import time
from itertools import chain, cycle, islice
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from attention import KeyValue, Norm, causal, chained, linear
from feedforward import Mlp
from network import Network, load
from sample import OPENINGS

TAPS = [0, 1, 2]  # all that a target of two layers has
HEADS, KEY_HEADS, HEAD_SIZE, MLP_WIDTH, VOCABULARY = 4, 2, 64, 1024, 1536
THETA = 10000.0
DRAFT_STEPS, STEP_WEIGHT = 3, 0.8
TEXT_TOKENS, TEMPERATURE = 300, 0.9
WARM_UP_STEPS = 30


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """Llama's RoPE, whose pairs lie half a head apart."""
    pair = torch.arange(HEAD_SIZE // 2, device=x.device)
    angle = positions[:, None, None] * THETA ** (-2 * pair / HEAD_SIZE)
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class GroupedAttention(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.q_proj = linear(2 * hidden, HEADS * HEAD_SIZE)
        self.k_proj = linear(2 * hidden, KEY_HEADS * HEAD_SIZE)
        self.v_proj = linear(2 * hidden, KEY_HEADS * HEAD_SIZE)
        self.o_proj = linear(HEADS * HEAD_SIZE, hidden)

    def forward(self, x: Tensor, steps: list[KeyValue]) -> Tensor:
        positions = torch.arange(x.shape[1], device=x.device) + len(steps)
        query, key, value = (
            project(x).unflatten(-1, (-1, HEAD_SIZE))
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = rotate(query, positions), rotate(key, positions)
        key, value = (x.repeat_interleave(HEADS // KEY_HEADS, 2) for x in (key, value))
        steps.append((key, value))
        scale = HEAD_SIZE**-0.5
        mixed = chained(query, steps, scale) if len(steps) > 1 else causal(query, key, value, scale)
        output: Tensor = self.o_proj(mixed.flatten(2))
        return output


class MidLayer(nn.Module):
    def __init__(self, hidden: int, epsilon: float) -> None:
        super().__init__()
        self.input_layernorm = Norm(hidden, epsilon)
        self.hidden_norm = Norm(hidden, epsilon)
        self.self_attn = GroupedAttention(hidden)
        self.post_attention_layernorm = Norm(hidden, epsilon)
        self.mlp = Mlp(hidden, MLP_WIDTH)

    def forward(self, embedded: Tensor, state: Tensor, steps: list[KeyValue]) -> Tensor:
        joined = torch.cat([self.input_layernorm(embedded), self.hidden_norm(state)], -1)
        state = state + self.self_attn(joined, steps)
        output: Tensor = state + self.mlp(self.post_attention_layernorm(state))
        return output


class Eagle3(nn.Module):
    def __init__(self, target: Network, tokens: Tensor) -> None:
        """`tokens` are the target's that the drafter's head keeps."""
        super().__init__()
        hidden, epsilon = target.config.hidden_size, target.config.rms_norm_eps
        self.fc = linear(len(TAPS) * hidden, hidden)
        self.midlayer = MidLayer(hidden, epsilon)
        self.norm = Norm(hidden, epsilon)
        self.lm_head = linear(hidden, VOCABULARY)
        self.norm.weight.data = target.model.norm.weight.detach().clone()
        self.lm_head.weight.data = target.lm_head.weight.detach()[tokens]
        self.register_buffer("d2t", tokens - torch.arange(VOCABULARY, device=tokens.device))

    def loss(self, taps: Tensor, embedded: Tensor, wanted: Tensor) -> Tensor:
        """Cross-entropy against the target's distributions, with each step fed its own state."""
        rows = taps.shape[1] - DRAFT_STEPS
        state = self.fc(taps[:, :rows]).float()
        steps: list[KeyValue] = []
        losses = []
        for step in range(DRAFT_STEPS):
            ahead = slice(step + 1, step + 1 + rows)
            state = self.midlayer(embedded[:, ahead], state, steps)
            logits = self.lm_head(self.norm(state)).float()
            loss = functional.cross_entropy(logits.flatten(0, 1), wanted[:, ahead].flatten(0, 1))
            losses.append(STEP_WEIGHT**step * loss)
        return torch.stack(losses).sum()


def record_texts(specsim: Path, model: Path, count: int) -> Tensor:
    """The model's continuations of the openings. Those that end early are dropped."""
    openings = islice(cycle(chain(*OPENINGS.values())), count)
    with tempfile.TemporaryDirectory() as folder:
        prompts, traces = Path(folder, "prompts.jsonl"), Path(folder, "traces.jsonl")
        prompts.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in openings))
        flags = {
            "model": model,
            "prompts": prompts,
            "output": traces,
            "temperature": TEMPERATURE,
            "max-new-tokens": TEXT_TOKENS,
            "set": "batch_size=1024",
        }
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        subprocess.run([specsim, "record", *words], check=True)
        records = map(json.loads, traces.read_text().splitlines())
        texts = (record["prompt_token_ids"] + record["output_token_ids"] for record in records)
        return torch.tensor([text[:TEXT_TOKENS] for text in texts if len(text) >= TEXT_TOKENS])


@torch.no_grad()
def tap_states(target: Network, tokens: Tensor) -> Tensor:
    states = [target.model.embed_tokens(tokens)]
    for layer in list(target.model.layers)[:-1]:
        states.append(layer(states[-1], target.model.rotation[: tokens.shape[1]], []))
    return torch.cat([states[tap] for tap in TAPS], -1).bfloat16()


def train(target: Network, texts: Tensor, batch: int, seconds: float) -> Eagle3:
    counts = texts.flatten().bincount(minlength=target.config.vocab_size)
    kept = counts.topk(VOCABULARY).indices.sort().values
    drafter = Eagle3(target, kept).to(texts.device)
    inner = [p for p in (*drafter.fc.parameters(), *drafter.midlayer.parameters()) if p.ndim == 2]
    outer = [p for p in drafter.parameters() if all(p is not other for other in inner)]
    optimizers = [
        (torch.optim.Muon(inner, weight_decay=0, adjust_lr_fn="match_rms_adamw"), 4e-3),
        (torch.optim.AdamW(outer, weight_decay=0), 1e-3),
    ]
    hidden = target.config.hidden_size
    with torch.autocast("cuda", torch.bfloat16, enabled=texts.is_cuda, cache_enabled=False):
        all_taps = torch.cat([tap_states(target, part) for part in torch.split(texts, batch)])
    start, steps = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        steps += 1
        chosen = torch.randint(len(texts), (batch,), device=texts.device)
        taps = all_taps[chosen].float()
        with torch.autocast("cuda", torch.bfloat16, enabled=texts.is_cuda):
            logits = target.lm_head(target.model.norm(taps[..., -hidden:]))[..., kept]
            loss = drafter.loss(taps, taps[..., :hidden], logits.float().softmax(-1))
        drafter.zero_grad()
        torch.autograd.backward(loss)
        for optimizer, rate in optimizers:
            share = min(1, steps / WARM_UP_STEPS, 2 * (1 - elapsed / seconds))
            optimizer.param_groups[0]["lr"] = rate * share
            optimizer.step()
    print(f"{steps} steps on {texts.numel()} tokens; the last loss was {loss.item():.3f}")
    return drafter


def save(drafter: Eagle3, target: Network, folder: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": target.config.vocab_size,
        "draft_vocab_size": VOCABULARY,
        "hidden_size": target.config.hidden_size,
        "intermediate_size": MLP_WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": HEAD_SIZE,
        "rms_norm_eps": target.config.rms_norm_eps,
        "rope_theta": THETA,
        "max_position_embeddings": target.config.max_position_embeddings,
        "eagle_aux_hidden_state_layer_ids": TAPS,
    }
    tensors = {
        name: tensor.to("cpu", torch.bfloat16 if tensor.is_floating_point() else torch.int64)
        for name, tensor in drafter.state_dict().items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("drafter", type=Path, help="gets config.json and model.safetensors")
    parser.add_argument("--specsim", type=Path, default=Path("build/specsim"))
    parser.add_argument("--texts", type=int, default=16384)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # FlashAttention needs no compiling at start
    target = load(args.model, device).requires_grad_(False)
    texts = record_texts(args.specsim, args.model, args.texts).to(device)
    save(train(target, texts, args.batch, args.seconds), target, args.drafter)


if __name__ == "__main__":
    main()
