"""`specsim states`, and its safetensors files trace by trace."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 of a GPU's states)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from specsim.program import Progress, Row, StrPath, command, json_rows, setting_flags

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class TraceStates:
    """Row n has seen tokens[: n + 1] and predicts tokens[n + 1], so the last token has no row."""

    id: str
    category: str
    prompt_length: int
    temperature: float
    top_p: float
    top_k: int
    tokens: NDArray[np.int32]
    """The prompt, then the output. Empty, like the states, if the trace has no output."""
    residual: Floats
    """The last layer's output."""
    hidden: Floats
    """The same after the final norm, as the target's head reads it."""
    taps: dict[int, Floats]
    """The inputs of the layers asked for."""

    @property
    def draft_rows(self) -> slice:
        """For each list of drafts, the newest row: the one that predicted the newest token."""
        return slice(self.prompt_length - 1, None)


def _open(path: Path) -> Any:
    return safe_open(path, framework="numpy")


class States(Sequence[TraceStates]):
    """Each trace is read from the files when it is asked for."""

    def __init__(self, files: list[Row]) -> None:
        last, *taps = files
        self.path = Path(last["path"]).absolute()
        """The last layer's file, with the tokens."""
        self.tap_paths = {int(tap["tap"]): Path(tap["path"]).absolute() for tap in taps}
        self._file = _open(self.path)
        self._taps = {tap: _open(path) for tap, path in self.tap_paths.items()}
        self._traces: list[Row] = json.loads(self._file.get_tensor("traces").tobytes())

    def __len__(self) -> int:
        return len(self._traces)

    @overload
    def __getitem__(self, index: int) -> TraceStates: ...
    @overload
    def __getitem__(self, index: slice) -> list[TraceStates]: ...
    def __getitem__(self, index: int | slice) -> TraceStates | list[TraceStates]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        trace = dict(self._traces[index])
        first, count = trace.pop("first_row"), trace.pop("rows")

        def rows(file: Any, name: str, dtype: type = np.float32) -> Any:
            tensor = file.get_slice(name)
            if count == 0:  # safetensors refuses an empty slice at the end
                return np.empty([0, *tensor.get_shape()[1:]], dtype)
            return tensor[first : first + count].astype(dtype, copy=False)

        residual = rows(self._file, "residual")
        epsilon = np.float32(self._file.metadata()["norm_epsilon"])
        scale = 1 / np.sqrt(np.mean(residual**2, axis=1, keepdims=True) + epsilon)
        tokens = [rows(self._file, name, np.int32) for name in ("token_ids", "next_token_ids")]
        return TraceStates(
            **trace,
            tokens=np.concatenate([tokens[0][:1], tokens[1]]),
            residual=residual,
            hidden=residual * scale * self._file.get_tensor("norm_weight"),
            taps={tap: rows(file, "residual") for tap, file in self._taps.items()},
        )


def states(
    model: StrPath,
    traces: StrPath,
    output: StrPath,
    *,
    progress: Progress = True,
    **settings: object,
) -> States:
    """The target's states over the traces. The folder `output` keeps them, so they are made once.

    Keywords are settings, such as `taps=[2, 30]` or `max_traces=100`.
    """
    flags = [f"--model={model}", f"--traces={traces}", f"--output={output}"]
    printed = command("states", "--json", *flags, *setting_flags(settings), progress=progress)
    return States(json_rows(printed))
