"""Times the loading of a safetensors file, and the move of a PyTorch module to the GPU."""

import argparse
import importlib.util
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch_bench import ROOT, Figures, report

# The package in the checkout, unless PYTHONPATH offers another.
sys.path.append(str(ROOT / "bindings" / "python"))
os.environ.setdefault("GPUMEM_BUILD_DIR", str(ROOT / "build"))

import gpumem
import gpumem.torch

TENSORS, TENSOR_BYTES = 256, 32 << 20
PINNED_BYTES = 1 << 30
LAYERS, WIDTH = 128, 2048  # 2 GiB of float32


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The result is given back, so that freeing it is not timed."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def lacks(*packages: str) -> str | None:
    missing = [each for each in packages if not importlib.util.find_spec(each)]
    return f"{sys.executable} has no {' or '.join(missing)}" if missing else None


def tensor_bytes(noise: bytes, index: int) -> memoryview:
    return memoryview(noise)[index : index + TENSOR_BYTES]


def write_checkpoint(path: Path, noise: bytes) -> None:
    header = {
        str(index): {
            "dtype": "BF16",
            "shape": [TENSOR_BYTES // 2],
            "data_offsets": [index * TENSOR_BYTES, (index + 1) * TENSOR_BYTES],
        }
        for index in range(TENSORS)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for index in range(TENSORS):
            file.write(tensor_bytes(noise, index))


def read_alone(path: Path, threads: int = 12, piece: int = 512 << 10) -> None:
    """What the system can give, with no GPU: it shows which of the two bounds a load."""
    share = TENSORS * TENSOR_BYTES // threads

    def read_share(index: int) -> None:
        pieces = [bytearray(piece)] * 8  # One call fills it eight times, to spare the GIL.
        for offset in range(index * share, (index + 1) * share, piece * len(pieces)):
            os.preadv(file.fileno(), pieces, offset)

    with open(path, "rb") as file, ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))


def load_with_peer(path: Path) -> float:
    import torch
    from safetensors.torch import load_file

    def load() -> object:
        tensors = load_file(path, device="cuda")
        torch.cuda.synchronize()
        return tensors

    return min(timed(load)[0] for _ in range(2))  # The first also fills PyTorch's cache.


def load_file(with_peer: bool) -> Figures:
    noise, total = random.randbytes(TENSOR_BYTES + TENSORS), TENSORS * TENSOR_BYTES
    with tempfile.TemporaryDirectory() as folder, gpumem.Context() as context:
        write_checkpoint(path := Path(folder) / "model.safetensors", noise)
        pinned, target = context.zeros(PINNED_BYTES, kind="pinned"), context.empty(PINNED_BYTES)

        def upload() -> None:
            for _ in range(total // PINNED_BYTES):
                target.copy_from(pinned)

        ours, baseline = [], []
        for turn in range(6):
            seconds, buffers = timed(lambda: context.load_safetensors(path))
            for index in range(turn, TENSORS, 51):
                if buffers[str(index)].to_bytes() != bytes(tensor_bytes(noise, index)):
                    sys.exit(f"load_file gave wrong bytes for tensor {index}")
                buffers[str(index)].fill(0)  # The next round has this memory again.
            del buffers
            context.wait()
            ours.append(seconds)
            baseline.append(timed(upload)[0])

        result = {"ours": statistics.median(ours[1:]), "baseline": statistics.median(baseline[1:])}
        speeds = result | {"first": ours[0], "read_alone": timed(lambda: read_alone(path))[0]}
        if with_peer and (reason := lacks("torch", "safetensors")):
            print(f"skipping the peer safetensors: {reason}")
        elif with_peer:
            context.trim()
            speeds["safetensors"] = load_with_peer(path)
    return result | {f"{name}_gb_per_s": total / each / 1e9 for name, each in speeds.items()}


def torch_move() -> Figures:
    import torch

    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    # These outlive each round, so neither side pays for giving the host's memory back.
    weights = {
        name: torch.full(each.shape, float(index))
        for index, (name, each) in enumerate(model.state_dict().items())
    }

    def run(upload: Callable[[], object]) -> float:
        model.load_state_dict(weights, assign=True)
        seconds, _ = timed(lambda: (upload(), torch.cuda.synchronize()))
        for index, parameter in enumerate(model.parameters()):
            if not (parameter.is_cuda and (parameter == index).all()):
                sys.exit(f"torch_move gave wrong values for parameter {index}")
            parameter.data.fill_(-1)  # The next round has this memory again.
        torch.cuda.synchronize()
        return seconds

    rounds = [
        (run(lambda: model.to("cuda")), run(lambda: gpumem.torch.move(model, "cuda")))
        for _ in range(4)
    ]
    baseline, ours = (statistics.median(side[1:]) for side in zip(*rounds, strict=True))
    result, total = {"ours": ours, "baseline": baseline}, sum(w.nbytes for w in weights.values())
    speeds = result | {"first": rounds[0][1]}
    return result | {f"{name}_gb_per_s": total / each / 1e9 for name, each in speeds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="the results of gpumem_bench, to add to")
    parser.add_argument("--peers", action="store_true", help="time the safetensors library too")
    for ignored in ("--traces", "--peer"):  # ./dev bench passes on gpumem_bench's arguments
        parser.add_argument(ignored, help=argparse.SUPPRESS)
    parser.add_argument("prefixes", nargs="*", metavar="NAME_PREFIX")
    options = parser.parse_intermixed_args()
    prefixes = tuple(options.prefixes) or ("",)
    if "load_file".startswith(prefixes):
        report("load_file", load_file(options.peers), options.json)
    if "torch_move".startswith(prefixes):
        if reason := lacks("torch"):
            print(f"{'torch_move':24} skipped: {reason}")
        else:
            report("torch_move", torch_move(), options.json)


if __name__ == "__main__":
    main()
