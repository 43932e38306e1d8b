"""Times torch_step with its state kept and its updates marked, beside the same without.

It starts itself again under a keeper. The two models take turns in that one process.
"""

import argparse
import importlib.util
import os
import statistics
import sys
from pathlib import Path

from torch_bench import ROOT, Figures, report
from torch_workloads import MODELS, step

# The package in the checkout, unless PYTHONPATH offers another.
sys.path.append(str(ROOT / "bindings" / "python"))
os.environ.setdefault("GPUMEM_BUILD_DIR", str(ROOT / "build"))

import gpumem
import gpumem.torch
from gpumem import _native

NAME = "torch_kept_step"
ROUNDS = 6


def measure() -> Figures:
    gpumem.torch.install()
    sides = {"ours": step(is_kept=True), "baseline": step()}
    times: dict[str, list[float]] = {side: [] for side in sides}
    for index in range(1 + ROUNDS):
        for side in sorted(sides, reverse=index % 2 == 1):
            times[side].append(next(sides[side]))
    if not gpumem.list_kept():
        sys.exit(f"{NAME} kept nothing")
    ours, baseline = times["ours"][1:], times["baseline"][1:]
    ratios = [theirs / own for own, theirs in zip(ours, baseline, strict=True)]
    quartiles = statistics.quantiles(ratios, method="inclusive")
    result = {"ours": statistics.median(ours), "baseline": statistics.median(baseline)}
    return result | dict(zip(("ratio_low", "ratio_median", "ratio_high"), quartiles, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="the results of gpumem_bench, to add to")
    parser.add_argument("--under-keeper", action="store_true", help=argparse.SUPPRESS)
    for ignored in ("--traces", "--peer"):  # ./dev bench passes on gpumem_bench's arguments
        parser.add_argument(ignored, help=argparse.SUPPRESS)
    parser.add_argument("prefixes", nargs="*", metavar="NAME_PREFIX")
    options = parser.parse_intermixed_args()
    if not NAME.startswith(tuple(options.prefixes) or ("",)):
        return
    if missing := [each for each in MODELS if not importlib.util.find_spec(each)]:
        print(f"{NAME:24} skipped: {sys.executable} has no {' or '.join(missing)}")
    elif options.under_keeper:
        report(NAME, measure(), options.json)
    else:
        tool = os.fspath(_native.tool_path())
        again = sys.executable, "-B", __file__, "--under-keeper", *sys.argv[1:]
        os.execv(tool, [tool, "run", "--no-frameworks", "--", *again])


if __name__ == "__main__":
    main()
