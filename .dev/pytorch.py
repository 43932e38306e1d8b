"""Checks the adapter against one release of PyTorch, which gets an environment of its own."""

import os
import re
import sys
from pathlib import Path

import tools
from building import Build
from common import ROOT, DevError, run, run_quietly, say, succeeds

ENVIRONMENTS = ROOT / "build-torch"
PACKAGE = ROOT / "bindings" / "python"
CHECK = ROOT / "tests" / "project" / "check_torch_adapter.py"
NEWEST = "newest"


def oldest_release() -> tuple[int, ...]:
    source = (PACKAGE / "gpumem" / "torch" / "_build.py").read_text()
    return tuple(map(int, re.findall(r"OLDEST_PYTORCH = \((\d+), (\d+)\)", source)[0]))


def requirement(release: str) -> list[str]:
    """The arguments with which pip installs that release."""
    if release == NEWEST:
        return ["--upgrade", "torch"]
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d[\w.+]*)?", release)
    if not found:
        raise DevError(f"{release!r} is not a release of PyTorch, such as 2.12 or 2.12.1")
    if (int(found[1]), int(found[2])) < (oldest := oldest_release()):
        raise DevError(f"the adapter needs PyTorch {oldest[0]}.{oldest[1]} or later, not {release}")
    return [f"torch=={release}" if found[3] else f"torch=={release}.*"]


def install_pytorch(folder: Path, wanted: list[str]) -> Path:
    """Returns the environment's Python."""
    python = folder / "bin" / "python"
    if not succeeds([python, "-c", ""]):
        create: list[str | Path] = [Path(sys.executable).resolve(), "-m", "venv", "--without-pip"]
        run_quietly([*create, "--clear", folder], f"cannot create {folder}")
    tools.need_wheels([tools.PIP])
    say(f"installing {wanted[-1]} into {folder.relative_to(ROOT)}/, unless it is there")
    pip: list[str | Path] = [tools.PYTHON, "-m", "pip", "--python", python, "install"]
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-compile"]
    # PyTorch warns at every import if NumPy is missing.
    run_quietly([*pip, *options, *wanted, "numpy"], f"pip could not install {wanted[-1]}")
    return python


def check(release_text: str) -> int:
    release = release_text.strip().lower().removeprefix("v")
    release = NEWEST if release == "latest" else release
    wanted = requirement(release)
    folder = ENVIRONMENTS / release
    python = install_pytorch(folder, wanted)
    build = Build()
    build.compile(*build.outputs(installed=True))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(PACKAGE), str(ROOT / "tests" / "bench")])
    os.environ["GPUMEM_BUILD_DIR"] = str(build.folder)
    os.environ.setdefault("GPUMEM_CACHE_DIR", str(folder / "adapters"))
    say("compiling, loading and installing the adapter")
    return run([python, "-B", CHECK])
