"""Writes tiny random checkpoints with sparse attention and an MTP layer, and what they must give.

The log-probabilities are those of transformers. It has no MTP, so the drafts come from one of its
decoder layers, run without a cache over the whole text for every draft. Each trace takes a random
number of each round's drafts, so that rounds of every length occur. For the FP8 caches, PyTorch's
casts round what transformers attends to and what its indexer multiplies.
Usage: python generate.py (needs torch and transformers 5).
"""

import copy
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

HERE = Path(__file__).parent
DRAFT_LENGTH = 4
TRACE_LENGTHS = ((2, 60), (70, 160))  # of the prompt, and at least in all

COMMON: dict[str, Any] = {
    "vocab_size": 48,
    "hidden_size": 24,
    "max_position_embeddings": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 8,
    "v_head_dim": 8,
    "first_k_dense_replace": 99,
    "intermediate_size": 16,
    "num_nextn_predict_layers": 1,
    "index_topk": 12,
    "index_head_dim": 12,
    "index_n_heads": 24,  # so many that no two scores are exactly zero, and tie
}
MODELS = {
    "deepseek-v3.2": ("deepseek_v32", {"num_hidden_layers": 2}),
    "glm-5.2": (
        "glm_moe_dsa",
        {
            "num_hidden_layers": 5,
            "indexer_types": ["full", "shared", "shared", "full", "shared"],
            "indexer_rope_interleave": True,
            "index_share_for_mtp_iteration": True,
        },
    ),
}


def randomize(module: torch.nn.Module) -> None:
    """With values that bf16 holds exactly."""
    for tensor in module.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=1.5 * tensor.shape[-1] ** -0.5)
        tensor.copy_(tensor.bfloat16())


class Mtp(torch.nn.Module):
    def __init__(self, target: Any) -> None:
        super().__init__()
        self.body = copy.deepcopy(target.model)
        self.body.layers = self.body.layers[:1]
        self.enorm, self.hnorm = copy.deepcopy(self.body.norm), copy.deepcopy(self.body.norm)
        width = target.config.hidden_size
        self.eh_proj = torch.nn.Linear(2 * width, width, bias=False)
        randomize(self)
        self.body.embed_tokens = target.model.embed_tokens
        self.reuses_list = getattr(target.config, "index_share_for_mtp_iteration", False)

    def tensors(self) -> dict[str, torch.Tensor]:
        own = {name: getattr(self, name).weight for name in ("enorm", "hnorm", "eh_proj")}
        own["shared_head.norm"] = self.body.norm.weight
        named = {f"{name}.weight": tensor for name, tensor in own.items()}
        return named | dict(self.body.layers[0].state_dict())

    def draft(self, target: Any, tokens: list[int]) -> list[int]:
        last = len(tokens) - 2  # the row that gives the first draft

        def reuse_list(_module: Any, _inputs: Any, lists: torch.Tensor) -> torch.Tensor:
            own = [index for index in lists[0, last].tolist() if 0 <= index <= last]
            lists[0, last + 1 :] = torch.tensor(own + own[:1] * (lists.shape[-1] - len(own)))
            return lists

        indexer = self.body.layers[0].self_attn.indexer
        hooks = [indexer.register_forward_hook(reuse_list)] if self.reuses_list else []
        states = target.model(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state[0]
        drafts: list[int] = []
        for _ in range(DRAFT_LENGTH):
            embeddings = self.body.embed_tokens(torch.tensor(tokens[1:] + drafts))
            embeddings[0] = 0
            rows = self.eh_proj(torch.cat([self.enorm(embeddings), self.hnorm(states)], -1))
            state = self.body(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0, -1:]
            drafts.append(int(target.lm_head(state).argmax()))
            states = torch.cat([states, state])
        for hook in hooks:
            hook.remove()
        return drafts


def in_e4m3(values: torch.Tensor, scale: torch.Tensor | None = None) -> torch.Tensor:
    """The scale is first rounded up to a power of two."""
    factor = 1.0 if scale is None else scale.log2().ceil().exp2()
    return (values / factor).to(torch.float8_e4m3fn).float() * factor


def peak(values: torch.Tensor, dim: int = -1) -> torch.Tensor:
    return values.abs().amax(dim, keepdim=True)


def rounded_cache(target: Any, cache_dtype: str) -> ExitStack:
    attention = type(target.model.layers[0].self_attn)
    expand_kv, matmul = attention.expand_kv, torch.matmul

    def expand_rounded(module: Any, latent: torch.Tensor, rotated: torch.Tensor) -> Any:
        if cache_dtype == "fp8":
            return expand_kv(module, in_e4m3(latent), in_e4m3(rotated))
        scale = (peak(latent) / 448).clamp(min=1e-4)
        return expand_kv(module, in_e4m3(latent, scale), rotated.bfloat16().float())

    def score_rounded(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if left.shape[-2:] == (COMMON["index_n_heads"], COMMON["index_head_dim"]):
            left = in_e4m3(left, peak(left).clamp(min=1e-4) / 448)
            right = in_e4m3(right, peak(right, -2).clamp(min=1e-4) / 448)
        return matmul(left, right)

    stack = ExitStack()
    stack.enter_context(patch.object(attention, "expand_kv", expand_rounded))
    stack.enter_context(patch.object(torch, "matmul", score_rounded))
    return stack


def output_logprobs(target: Any, tokens: list[int], prompt: int) -> list[float]:
    logits = target(torch.tensor([tokens]), use_cache=False).logits[0, prompt - 1 : -1]
    logprobs = logits.log_softmax(-1)[range(len(logits)), tokens[prompt:]]
    return [round(x, 6) for x in logprobs.tolist()]


def make_trace(target: Any, mtp: Mtp, prompt: int, length: int) -> dict[str, Any]:
    vocabulary = target.config.vocab_size
    tokens = torch.randint(vocabulary, (prompt + 1,)).tolist()
    all_drafts = []
    while len(tokens) < length:
        drafts = mtp.draft(target, tokens)
        accepted = int(torch.randint(DRAFT_LENGTH + 1, ()))
        other = (
            drafts[accepted % DRAFT_LENGTH] + int(torch.randint(1, vocabulary, ()))
        ) % vocabulary
        tokens += [*drafts[:accepted], other]
        all_drafts.append(drafts)
    trace = {
        "id": f"{prompt}+{len(tokens) - prompt}",
        "prompt_token_ids": tokens[:prompt],
        "output_token_ids": tokens[prompt:],
        "logprobs": output_logprobs(target, tokens, prompt),
        "expected_drafts": all_drafts,
    }
    for cache_dtype in ("fp8", "fp8_ds_mla"):
        with rounded_cache(target, cache_dtype):
            trace[f"logprobs_{cache_dtype}"] = output_logprobs(target, tokens, prompt)
    return trace


def write_model(folder: Path, model_type: str, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **(COMMON | settings))
    target = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        config, attn_implementation="eager", dtype=torch.float32
    ).eval()
    randomize(target)
    mtp = Mtp(target)
    lines = [json.dumps(make_trace(target, mtp, *lengths)) + "\n" for lengths in TRACE_LENGTHS]
    target.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    (folder / "expected.jsonl").write_text("".join(lines))
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in mtp.tensors().items():
        tensors[f"model.layers.{config.num_hidden_layers}.{name}"] = tensor.bfloat16()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def main() -> None:
    with torch.no_grad():
        for name, (model_type, settings) in MODELS.items():
            write_model(HERE / name, model_type, settings)


if __name__ == "__main__":
    main()
