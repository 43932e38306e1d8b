"""Builds the Python package's sdist and wheel, and runs the test of them."""

import os
import shutil
import tempfile
from pathlib import Path

import tools
from common import ROOT, run, run_quietly, say

DIST = ROOT / "build" / "dist"


def snapshot(folder: Path) -> None:
    """Commits the working tree to a new repository, since Meson's sdist holds only a commit."""
    git: list[str | Path] = ["git", "-C", folder, "-c", "user.name=dev", "-c", "user.email=dev"]
    steps: list[list[str | Path]] = [
        ["init", "--template="],
        ["--work-tree", ROOT, "add", "--all"],
        ["commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot"],
        ["reset", "--hard"],
    ]
    # Under a git hook, these would turn the steps on the user's own repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        del os.environ[name]
    for step in steps:
        run_quietly([*git, *step], "cannot copy the sources")


def need_tools() -> None:
    tools.need_compiler()
    tools.need_zlib_header()
    if not shutil.which("git"):
        tools.provide_package("git", "git")
    tools.need_wheels(tools.PACKAGERS)


def tag_for_manylinux() -> None:
    """auditwheel picks the oldest manylinux whose runtimes have every symbol that is needed."""
    (plain,) = DIST.glob("*.whl")
    # It looks for patchelf on the PATH.
    command: list[str | Path] = ["env", f"PATH={tools.BIN}{os.pathsep}{os.environ['PATH']}"]
    command += [tools.PYTHON, "-m", "auditwheel", "repair", "--wheel-dir", DIST, plain]
    run_quietly(command, "the wheel fits no manylinux tag")
    plain.unlink()


def build() -> int:
    need_tools()
    say("building the sdist, and the wheel from it; pip fetches what pyproject.toml requires")
    with tempfile.TemporaryDirectory() as sources:
        snapshot(Path(sources))
        shutil.rmtree(DIST, ignore_errors=True)
        run_quietly([tools.PYTHON, "-m", "build", "--outdir", DIST, sources], "the build failed")
    tag_for_manylinux()
    for file in sorted(DIST.iterdir()):
        say(f"built {file.relative_to(ROOT)}")
    return 0


def test(extra: list[str]) -> int:
    need_tools()
    return run([tools.PYTHON, "-B", ROOT / "tests" / "project" / "test_wheel.py", *extra])
