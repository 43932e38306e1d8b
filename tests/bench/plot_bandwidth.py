"""Plots the bandwidth of copies against their size, from the results of `./dev bench`.

It needs matplotlib, which nothing else in the project does.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

# The series of the result `copy_worst_size`, after the direction: each one's label and style.
LINES = {
    "pinned_baseline": ("driver, pinned memory", {"color": "#555555", "linestyle": "--"}),
    "ordinary_ours": ("gpumem, ordinary memory", {"color": "#0072b2", "marker": "o"}),
    "ordinary_baseline": ("driver, ordinary memory", {"color": "#d55e00", "marker": "s"}),
}
TICKS = {2**12: "4 KiB", 2**16: "64 KiB", 2**20: "1 MiB", 2**24: "16 MiB", 2**30: "1 GiB"}


def draw_panel(axes: Any, direction: str, curves: dict[str, list[float]]) -> None:
    sizes = curves["sizes"]
    for series, (label, style) in LINES.items():
        times = curves[f"{direction}_{series}"]
        speeds = [size / seconds / 1e9 for size, seconds in zip(sizes, times, strict=True)]
        axes.plot(sizes, speeds, label=label, markersize=3, **style)
    axes.set_title(direction.capitalize())
    axes.set_xscale("log", base=2)
    axes.set_xticks(list(TICKS), list(TICKS.values()))
    axes.set_xlabel("Size of one copy")
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def plot(gpu: str, curves: dict[str, list[float]], output: Path) -> None:
    # By name, so that this file can be type-checked where matplotlib is not installed.
    pyplot = importlib.import_module("matplotlib.pyplot")
    # Text stays text, which keeps an SVG small, and the same results give the same file.
    pyplot.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "gpumem"})
    figure, (left, right) = pyplot.subplots(
        1, 2, figsize=(8, 3.4), sharey=True, layout="constrained"
    )
    draw_panel(left, "upload", curves)
    draw_panel(right, "download", curves)
    left.set_ylabel("GB/s")
    left.set_ylim(bottom=0)
    figure.suptitle(f"Blocking copies between the host and the device, {gpu}")
    figure.legend(handles=left.get_lines(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="such as build/bench.json")
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    try:
        run = json.loads(arguments.results.read_text())
        plot(run["gpu"], run["results"]["copy_worst_size"], arguments.output)
    except KeyError as error:
        sys.exit(f"{arguments.results} has no {error}: run ./dev bench copy_worst_size")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"cannot plot {arguments.results}: {error}")


if __name__ == "__main__":
    main()
