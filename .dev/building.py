"""A Meson build folder that is kept right for the command in hand."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import tools
from common import ROOT, DevError, run, run_quietly, say, succeeds

RELEASE = {"optimization": "3", "debug": "false", "b_sanitize": "none", "benchmarks": "true"}

# Compile time is most of a sanitizer run, so these builds are not optimised, compile a target's
# files together, and keep only the debug information that a stack trace needs.
SANITIZED = {
    "optimization": "0",
    "debug": "false",
    "c_args": "-g1",
    "cpp_args": "-g1",
    "unity": "on",
    "unity_size": "16",
    "b_lundef": "false",
    "benchmarks": "false",
}
SANITIZERS = {"address": "address,undefined", "thread": "thread"}
# For clang alone. The fuzzer runs for long enough to repay some optimisation.
FUZZED = SANITIZED | {
    "optimization": "1",
    "cpp_args": "-g1 -fsanitize=fuzzer-no-link",
    "b_sanitize": SANITIZERS["address"],
}
FRAMEWORK_TESTS = ROOT / "tests" / "python" / "frameworks"


def option_text(value: object) -> str:
    """An option's value from Meson's introspection, as it is written on the command line."""
    if isinstance(value, list):
        return ",".join(value) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def optix_sdk() -> str:
    """The folder that OPTIX_SDK names, or nothing."""
    folder = os.environ.get("OPTIX_SDK")
    return os.path.abspath(folder) if folder else ""


def empty_folder(folder: Path) -> None:
    """The folder itself stays, since it may be a link or a mount."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


class Build:
    """Making one fetches any missing tool, and configures the folder if that is needed."""

    def __init__(
        self,
        sanitizer: str | None = None,
        prefix: Path | None = None,
        test_python: str | None = None,
    ) -> None:
        tools.need_compiler()
        tools.need_zlib_header()
        self.meson = tools.find_meson()
        self.ninja = tools.find_ninja()
        self.nvcc = str(tools.find_nvcc())
        os.environ["NINJA"] = str(self.ninja)  # tells Meson

        options = {
            "examples": "true",
            "tests": option_text(tools.has_catch()),
            "libdir": "lib",
            "nvcc": self.nvcc,
            "optix": optix_sdk(),
        }
        if sanitizer == "fuzz":
            self.folder = ROOT / "build-fuzz"
            options |= FUZZED
        elif sanitizer:
            self.folder = ROOT / f"build-{sanitizer}"
            options |= SANITIZED | {"b_sanitize": SANITIZERS[sanitizer]}
        else:
            self.folder = ROOT / "build"
            options |= RELEASE
        if prefix:
            options["prefix"] = str(prefix)
        if test_python:
            options["test_python"] = test_python
        self._configure(options)

    def compile(self, *targets: str) -> None:
        say(f"building in {self.folder.name}/")
        quiet = [] if sys.stdout.isatty() else ["--quiet"]
        if run([self.ninja, *quiet, "-C", self.folder, *targets]) != 0:
            raise DevError("the build failed")

    def outputs(self, *, installed: bool = False) -> list[str]:
        """The files that the build can make, by their names as Ninja targets."""
        return [
            os.path.relpath(file, self.folder)
            for target in self.introspect("targets")
            if target["installed"] or not installed
            for file in target["filename"]
        ]

    def introspect(self, subject: str) -> Any:
        return json.loads((self.folder / "meson-info" / f"intro-{subject}.json").read_text())

    def _identity(self) -> str:
        """What Meson fixes when it first sets a folder up, and cannot be relied on to update."""
        compilers = [os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")]
        programs = [str(self.meson), str(self.ninja), "python3", *compilers]
        found = [[name, shutil.which(name), tools.version_of(name)] for name in programs]
        declared_options = (ROOT / "meson.options").read_text()
        return json.dumps([str(ROOT), found, declared_options], indent=1)

    def _has_options(self, options: dict[str, str]) -> bool:
        try:
            current = {entry["name"]: entry["value"] for entry in self.introspect("buildoptions")}
        except (OSError, ValueError):
            return False
        return all(option_text(current.get(name)) == value for name, value in options.items())

    def _has_framework_tests(self) -> bool:
        """Meson lists that folder only when it configures."""
        words = {word for test in self.introspect("tests") for word in test["cmd"]}
        known = {Path(word) for word in words if Path(word).parent == FRAMEWORK_TESTS}
        return not words or known == set(FRAMEWORK_TESTS.glob("test_*.py"))

    def _configure(self, options: dict[str, str]) -> None:
        self.folder.mkdir(exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise DevError(f"{self.folder} belongs to another user: remove it, then run this again")
        setup: list[str | Path] = [self.meson, "setup", self.folder, ROOT]
        setup += [f"-D{name}={value}" for name, value in options.items()]

        stamp = self.folder / "dev-identity.json"
        identity = self._identity()
        if stamp.exists() and stamp.read_text() == identity:
            refresh: list[str | Path] = [self.ninja, "-C", self.folder, "build.ninja"]
            if not (
                self._has_options(options) and succeeds(refresh) and self._has_framework_tests()
            ):
                # An error in a meson.build is no reason to throw a good folder away.
                run_quietly(
                    [*setup, "--reconfigure"], f"Meson failed; removing {self.folder} may help"
                )
            return

        # A folder that Meson did not make may hold the user's files, so it is left as it is.
        if (self.folder / "meson-private").exists():
            say(f"{self.folder.name}/ was set up in another way or place: starting it afresh")
            empty_folder(self.folder)
        run_quietly(setup, "Meson failed")
        stamp.write_text(identity)
