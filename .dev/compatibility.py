"""Finds libabigail, and records a release in tests/compatibility."""

import os
import shutil
import sys
from pathlib import Path

import tools
from building import Build
from common import ROOT, DevError, run, say

FOLDER = ROOT / "tests" / "compatibility"
ABIGAIL = ["abidw", "abidiff"]


def is_frozen(file: Path) -> bool:
    """Whether it belongs to a recorded release, which no formatter or checker may touch."""
    return file.is_relative_to(FOLDER) and file.relative_to(FOLDER).parts[0][0].isdigit()


def need_abigail() -> None:
    if not all(shutil.which(program) for program in ABIGAIL):
        tools.provide_package("abigail-tools", *ABIGAIL)


def prepare_tests() -> None:
    """Without libabigail its test says that it skipped, unless GPUMEM_REQUIRE_ABIGAIL is set."""
    if os.environ.get("GPUMEM_REQUIRE_ABIGAIL"):
        need_abigail()


def record(*, replace: bool) -> int:
    need_abigail()
    build = Build()
    version = ".".join(build.introspect("projectinfo")["version"].split(".")[:2])
    folder = (FOLDER / version).relative_to(ROOT)
    if (ROOT / folder).exists() and not replace:
        raise DevError(f"{folder} exists: pass --replace only if {version} is not yet released")
    build.compile("src/libgpumem.so.1", "src/libgpumem_sim.so", "src/cli/gpumem")
    os.environ["GPUMEM_BUILD_DIR"] = str(build.folder)
    if run([sys.executable, "-B", FOLDER / "record.py", version, build.nvcc]) != 0:
        raise DevError(f"the recording failed, and {folder} is incomplete")
    say(f"recorded {folder}; check it with ./dev test --suite compatibility")
    return 0
