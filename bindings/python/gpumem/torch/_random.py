"""The process's random generators, as one part of a kept state."""

from __future__ import annotations

import random
import sys
from typing import Any


class RandomState:
    """The global generators of Python, NumPy, PyTorch's CPU and its current CUDA device."""

    def state_dict(self) -> dict[str, Any]:
        import torch

        state: dict[str, Any] = {"python": random.getstate(), "cpu": torch.get_rng_state()}
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state()
        if numpy_random := sys.modules.get("numpy.random"):
            kind, keys, *rest = numpy_random.get_state()
            state["numpy"] = kind, keys.tolist(), *rest
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        import torch

        random.setstate(state["python"])
        torch.set_rng_state(state["cpu"])
        if "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"])
        if "numpy" in state:
            import numpy

            numpy.random.set_state(state["numpy"])
