"""Finds or fetches Rust, and runs its formatter and linter on the crate."""

import os
import platform
import shutil
from pathlib import Path

import tools
from building import Build
from common import ROOT, UNPACKED_TREES, DevError, run, succeeds

MANIFEST = ROOT / "bindings" / "rust" / "Cargo.toml"
OLDEST = (1, 70)
# The distribution's copy of the crate, so that no test needs crates.io.
BYTEMUCK = "librust-bytemuck-dev"

# The programs of each package. Debian 12's packages of these names are too old.
PACKAGES = {
    "rustc": ["rustc", "rustdoc"],
    "cargo": ["cargo"],
    "rustfmt": ["rustfmt", "cargo-fmt"],
    "rust-clippy": ["cargo-clippy", "clippy-driver"],
}
DEBIAN_12_NAMES = {
    "rustc": "rustc-web",
    "cargo": "cargo-web",
    "rustfmt": "rustfmt-web",
    "rust-clippy": "rust-web-clippy",
}


def is_present() -> bool:
    """Also puts rustup's folder on the PATH, which only a login shell does by itself."""
    folder = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"), "bin")
    if not shutil.which("cargo") and os.path.exists(folder / "cargo"):
        os.environ["PATH"] += os.pathsep + str(folder)
    return all(tools.version_of(program) >= OLDEST for program in ("cargo", "rustc"))


def provide(package: str) -> None:
    try:
        is_debian_12 = platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm"
    except OSError:
        is_debian_12 = False
    tools.provide_package(DEBIAN_12_NAMES[package] if is_debian_12 else package, *PACKAGES[package])


def need_compiler() -> None:
    if not is_present():
        provide("rustc")
        provide("cargo")
    if not is_present():
        raise DevError("cargo and rustc on the PATH must be 1.70 or newer")


def need_component(subcommand: str, package: str) -> None:
    need_compiler()
    probe = ["cargo", subcommand, "--version"]
    # A system package does not go with a compiler that rustup installed.
    if not succeeds(probe) and not shutil.which("rustup"):
        provide(package)
    if not succeeds(probe):
        raise DevError(f"`cargo {subcommand}` does not work: add rustfmt and clippy to this Rust")


def has_bytemuck() -> bool:
    roots = [Path("/"), UNPACKED_TREES / BYTEMUCK]
    return any(any(root.glob("usr/share/cargo/registry/bytemuck-1*")) for root in roots)


def prepare_tests() -> None:
    """Without Rust the tests say that they skipped, unless GPUMEM_REQUIRE_RUST is set."""
    if os.environ.get("GPUMEM_REQUIRE_RUST"):
        need_compiler()
    if is_present() and not shutil.which("git"):
        tools.provide_package("git", "git")
    if os.environ.get("GPUMEM_REQUIRE_RUST") and not has_bytemuck():
        tools.provide_package(BYTEMUCK)


def run_rustfmt(*arguments: str) -> bool:
    need_component("fmt", "rustfmt")
    return run(["cargo", "fmt", "--manifest-path", MANIFEST, *arguments]) == 0


def run_clippy(build: Build) -> bool:
    need_component("clippy", "rust-clippy")
    build.compile("src/libgpumem.so.1")
    command: list[str | Path] = ["env", f"GPUMEM_LIB_DIR={build.folder / 'src'}", "cargo", "clippy"]
    command += ["--manifest-path", MANIFEST, "--target-dir", build.folder / "cargo"]
    command += ["--all-targets", "--all-features"]
    return run([*command, "--quiet", "--offline", "--", "-D", "warnings"]) == 0
