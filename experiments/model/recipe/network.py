"""The target model and its MTP layer, under Hugging Face's DeepSeek-V3 tensor names."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from attention import Attention, KeyValue, Norm, linear, rotations
from config import Config, read_config
from feedforward import Mlp, Moe


class Layer(nn.Module):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        dense = index < config.first_k_dense_replace
        self.input_layernorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.mlp = Mlp(config.hidden_size, config.intermediate_size) if dense else Moe(config)

    def forward(self, x: Tensor, rotation: Tensor, steps: list[KeyValue]) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation, steps)
        output: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return output


class MtpLayer(Layer):
    def __init__(self, config: Config) -> None:
        super().__init__(config, config.num_hidden_layers)
        self.enorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.hnorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.eh_proj = linear(2 * config.hidden_size, config.hidden_size)
        self.shared_head = nn.ModuleDict({"norm": Norm(config.hidden_size, config.rms_norm_eps)})

    def step(
        self, embedded: Tensor, state: Tensor, rotation: Tensor, steps: list[KeyValue]
    ) -> Tensor:
        x = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(state)], -1)).float()
        next_state: Tensor = self.shared_head["norm"](self(x, rotation, steps))
        return next_state


class Trunk(nn.Module):
    rotation: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, i) for i in range(config.num_hidden_layers))
        self.layers.append(MtpLayer(config))
        self.norm = Norm(config.hidden_size, config.rms_norm_eps)
        self.register_buffer("rotation", rotations(config), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """The target's states after its final norm."""
        x: Tensor = self.embed_tokens(tokens)
        for layer in list(self.layers)[:-1]:
            x = layer(x, self.rotation[: tokens.shape[1]], [])
        states: Tensor = self.norm(x)
        return states

    def unroll(self, tokens: Tensor, draft_steps: int) -> Iterator[Tensor]:
        """The target's states, then each draft step's. Row i of item j predicts token i + j + 1."""
        rows = tokens.shape[1] - draft_steps
        mtp = self.layers[-1]
        assert isinstance(mtp, MtpLayer)
        state = self(tokens[:, :rows])
        yield state
        # The drafter's row at position p takes token p + 1, and zeros at position 0.
        embedded = functional.pad(self.embed_tokens(tokens[:, 2:]), (0, 0, 1, 0))
        steps: list[KeyValue] = []
        for step in range(draft_steps):
            positions = slice(step, step + rows)
            state = mtp.step(embedded[:, positions], state, self.rotation[positions], steps)
            yield state


class Network(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.model = Trunk(config)
        self.lm_head = linear(config.hidden_size, config.vocab_size)

    def losses(self, tokens: Tensor, draft_steps: int) -> Tensor:
        """Cross-entropy of the target and of each draft step."""
        losses = []
        for ahead, state in enumerate(self.model.unroll(tokens[:, :-1], draft_steps), start=1):
            labels = tokens[:, ahead : ahead + state.shape[1]]
            logits = self.lm_head(state).float()
            losses.append(functional.cross_entropy(logits.flatten(0, 1), labels.flatten()))
        return torch.stack(losses)


def save(network: Network, folder: Path) -> None:
    """Writes bf16, but for the routers' bias, which DeepSeek-V3 keeps in fp32."""
    tensors = {
        name: tensor.to("cpu", torch.float32 if name.endswith("_bias") else torch.bfloat16)
        for name, tensor in network.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def load(folder: Path, device: str) -> Network:
    """The saved weights, widened to fp32."""
    network = Network(read_config(folder))
    network.load_state_dict(load_file(folder / "model.safetensors"))
    return network.to(device)
