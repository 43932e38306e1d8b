"""Runs clang-tidy on all C and C++ sources.

Parsing the standard headers is much of its cost, so files with equal flags are checked together.
"""

import json
import re
import shlex
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import tools
from building import Build
from common import CORES, ROOT, UNPACKED_TREES, capture

FILES_PER_UNIT = 24  # few enough that the units spread over the cores


@dataclass(frozen=True)
class Unit:
    sources: tuple[Path, ...]
    flags: tuple[str, ...]


def parsing_flags(command: str, build: Build) -> tuple[str, ...]:
    """The flags of a compile command that change how the code reads."""
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word in ("-isystem", "-include", "-I"):
            word += next(words)
        if word.startswith(("-D", "-U", "-std=", "-pthread")):
            flags.append(word)
        for option in ("-isystem", "-include", "-I"):
            # A target's private folder is left out, or no two targets could share a unit.
            if word.startswith(option) and not word.endswith(".p"):
                flags += [option, str(build.folder / word.removeprefix(option))]
    return tuple(flags)


def flags_by_source(build: Build) -> dict[Path, tuple[str, ...]]:
    known: dict[Path, tuple[str, ...]] = {}
    for entry in json.loads((build.folder / "compile_commands.json").read_text()):
        file = build.folder / entry["file"]
        parts = [file]
        if re.search(r"-unity\d+$", file.stem):  # Meson's list of a unity build's sources
            parts = [build.folder / name for name in re.findall("<(.*)>", file.read_text())]
        known |= {part.resolve(): parsing_flags(entry["command"], build) for part in parts}
    return known


def plan_units(build: Build, sources: list[Path]) -> list[Unit]:
    known = flags_by_source(build)
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    # Programs that a test compiles are unknown to Meson. One of them needs CCCL.
    toolkit = Path(build.nvcc).resolve().parent.parent / "include"
    others: tuple[str, ...] = ("-I", str(ROOT / "include"), "-I", str(ROOT / "bindings/cpp"))
    others += ("-isystem", str(toolkit), "-isystem", str(toolkit / "cccl"))
    for source in sources:
        flags = known.get(source, others)
        # C files are cheap alone. Top folders stay apart because tests get fewer checks.
        family = source if source.suffix == ".c" else ROOT / source.relative_to(ROOT).parts[0]
        groups[family, flags].append(source)
    units = [
        Unit(tuple(files[start : start + FILES_PER_UNIT]), flags)
        for (_, flags), files in groups.items()
        for start in range(0, len(files), FILES_PER_UNIT)
    ]
    # Largest first, so that the cores finish together.
    return sorted(units, key=lambda unit: -sum(file.stat().st_size for file in unit.sources))


def check_unit(unit: Unit, scratch: Path) -> tuple[bool, str]:
    main = unit.sources[0]
    command: list[str | Path] = [tools.BIN / "clang-tidy", "--quiet"]
    command += [f"--config-file={ROOT / '.clang-tidy'}"]
    if main.is_relative_to(ROOT / "tests"):
        command += ["--checks=-clang-analyzer-*,-performance-*"]
    if len(unit.sources) > 1:
        # The static analyser looks into included sources only from a file with such a name.
        main = scratch / f"UnifiedSource-{'-'.join(main.relative_to(ROOT).parts)}"
        main.write_text("".join(f'#include "{file}" // NOLINT\n' for file in unit.sources))
    command += [main, "--", "-Wall", "-Wextra", "-fno-caret-diagnostics", *unit.flags]
    if (UNPACKED_TREES / "g++").exists():
        command += [f"--sysroot={UNPACKED_TREES / 'g++'}"]

    passed, output = capture(command)
    if len(unit.sources) == 1 or "[clang-diagnostic-error]" not in output:
        return passed, output
    # Two files may use one private name, which is no fault. Smaller units will part them.
    middle = len(unit.sources) // 2
    halves = (unit.sources[:middle], unit.sources[middle:])
    results = [check_unit(replace(unit, sources=half), scratch) for half in halves]
    return all(passed for passed, _ in results), "".join(output for _, output in results)


def run_clang_tidy(build: Build, sources: list[Path]) -> bool:
    if generated := [name for name in build.outputs() if name.endswith((".h", ".inc"))]:
        build.compile(*generated)
    scratch = build.folder / "clang-tidy-units"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()

    all_passed = True
    with ThreadPoolExecutor(CORES) as pool:
        units = plan_units(build, sources)
        for passed, output in pool.map(lambda unit: check_unit(unit, scratch), units):
            if not passed:
                print(output, end="", flush=True)
                all_passed = False
    return all_passed
