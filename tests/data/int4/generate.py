"""Packs random matrices with compressed-tensors, and stores what that library unpacks beside them.

Usage: python generate.py (needs torch and compressed-tensors).
"""

from pathlib import Path

import torch
from compressed_tensors.compressors.pack_quantized import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from safetensors.torch import save_file

ROWS = 6


def pack(name: str, weight: torch.Tensor, group: int | None) -> dict[str, torch.Tensor]:
    """The tensors of one module, with NAME.expected in fp32. No group means a scale per row."""
    strategy = "group" if group else "channel"
    arguments = QuantizationArgs(num_bits=4, strategy=strategy, group_size=group)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    # A little too small, so that both ends of the range occur.
    scale = weight.unflatten(1, (-1, group or weight.shape[1])).abs().amax(2) / 8
    packed = PackedQuantizationCompressor.compress(
        {"weight": weight, "weight_scale": scale}, scheme
    )
    widened = {**packed, "weight_scale": scale.float()}
    packed["expected"] = PackedQuantizationCompressor.decompress(widened, scheme)["weight"]
    return {f"{name}.{key}": value.contiguous() for key, value in packed.items()}


def main() -> None:
    torch.manual_seed(0)
    tensors = {
        **pack("kimi", torch.randn(ROWS, 128).bfloat16(), 32),
        **pack("wide_groups", torch.randn(ROWS, 256).half(), 128),
        **pack("by_row", torch.randn(ROWS, 70), None),
    }
    save_file(tensors, Path(__file__).parent / "model.safetensors")


if __name__ == "__main__":
    main()
