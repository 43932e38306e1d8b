"""memory_saver.py RESULTS: adds torch_memory_saver's times to the results of regions.cpp."""

import importlib.util
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

NAMES = ("pause_first", "pause_again", "resume")
BUFFERS, BUFFER_BYTES = 256, 32 << 20


def measure() -> dict[str, float]:
    """It too keeps its host memory after the first pause."""
    import torch
    from torch_memory_saver import torch_memory_saver as saver

    def seconds_of(call: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    saver.hook_mode = "torch"
    with saver.region(enable_cpu_backup=True):
        tensors = [
            torch.full((BUFFER_BYTES,), index, dtype=torch.uint8, device="cuda")
            for index in range(BUFFERS)
        ]
    saver.retain_cpu_backup = True
    first, _, again, resume = map(seconds_of, (saver.pause, saver.resume) * 2)
    if [int(tensor[-1]) for tensor in tensors] != list(range(BUFFERS)):
        sys.exit("torch_memory_saver gave wrong bytes")
    return dict(zip(NAMES, (first, again, resume), strict=True))


def main() -> None:
    file = Path(sys.argv[1])
    found = json.loads(file.read_text())
    wanted = [name for name in NAMES if name in found["results"]]
    if not wanted:
        return
    if not all(map(importlib.util.find_spec, ("torch", "torch_memory_saver"))):
        print("skipping the peer torch_memory_saver: install torch_memory_saver==0.0.10")
        return
    times = measure()
    for name in wanted:
        found["results"][name]["torch_memory_saver"] = times[name]
        print(f"{name:24} torch_memory_saver: {times[name]:.4g}", flush=True)
    file.write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
