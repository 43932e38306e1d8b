"""Finds the tools that a command needs, and fetches the missing ones.

Nothing here touches the network unless something is missing.
"""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import ROOT, UNPACKED_TREES, VENV, DevError, capture, run, run_quietly, say, succeeds

MESON = "meson==1.13.1"
NINJA = "ninja==1.13.2"
CUDA_WHEELS = re.findall(r'"(nvidia-.+==.+)"', (ROOT / "pyproject.toml").read_text())
# Never taken from the system, so that every machine gives the same verdict.
FORMATTERS = ["clang-format==14.0.6", "ruff==0.17.8"]
CHECKERS = ["clang-tidy==22.1.8", "mypy==2.5.0"]
# The last NumPy for Python 3.10 has no wheels for the newest Pythons.
NUMPY = "numpy==2.2.6" if sys.version_info < (3, 14) else "numpy==2.5.5"
TESTERS = [NUMPY, "pytest==9.2.0", "safetensors==0.8.0"]
PIP = "pip==25.2"
# Given a pip of its own, `build` needs no ensurepip, which Debian's Python lacks.
PACKAGERS = ["auditwheel==6.8.2", "build==1.6.1", "patchelf==0.19.3.0", PIP]

BIN = VENV / "bin"
PYTHON = BIN / "python"
SYSTEM_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")

TOOLKIT_PROBE = """
#include <cuda.h>
#if CUDA_VERSION < 12040
#error it is older than CUDA 12.4
#endif
__global__ void probe() {}
"""


def provide_package(package: str, *programs: str) -> None:
    if run(["bash", ROOT / ".dev" / "provide.sh", package, *programs]) != 0:
        raise DevError(f"cannot go on without {package}")


def need_compiler() -> None:
    """nvcc calls gcc by that name, so it is needed even if CC and CXX name another compiler."""
    programs = ["cc", "c++", "gcc", "g++", "ar", "as", "ld", "nm", "readelf"]
    if not all(shutil.which(program) for program in programs):
        provide_package("g++", *programs)


def need_zlib_header() -> None:
    if not succeeds(["c++", "-fsyntax-only", "-include", "zlib.h", "-x", "c++", os.devnull]):
        provide_package("zlib1g-dev", "zlib.h", "zconf.h")


def has_catch() -> bool:
    return succeeds(["pkg-config", "--exists", "catch2"])


def need_catch() -> None:
    if not shutil.which("pkg-config"):
        provide_package("pkgconf", "pkg-config")
    if not has_catch():
        provide_package("catch2")


def prepare_client_tests() -> None:
    """Without these their tests say that they skipped, unless GPUMEM_REQUIRE_CLIENTS is set."""
    if os.environ.get("GPUMEM_REQUIRE_CLIENTS"):
        for program in ("cmake", "luajit"):
            if not shutil.which(program):
                provide_package(program, program)


def venv_works() -> bool:
    """False too if the checkout has moved, since the environment's scripts hold its path."""
    activate = BIN / "activate"
    return activate.exists() and str(VENV) in activate.read_text() and succeeds([PYTHON, "-c", ""])


def site_packages() -> Path:
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return Path(capture([PYTHON, "-c", code])[1].splitlines()[-1])


def create_venv() -> None:
    say("making a Python environment in .venv")
    for stale in (BIN, VENV / "lib"):
        shutil.rmtree(stale, ignore_errors=True)
    # Debian's Python can make an environment without python3-venv, but cannot put pip in it.
    without_pip = [] if importlib.util.find_spec("ensurepip") else ["--without-pip"]
    # The environment looks for its standard library beside this path, so it must not be a link.
    python = Path(sys.executable).resolve()
    run_quietly([python, "-m", "venv", *without_pip, VENV], "cannot create .venv")


def find_pip() -> list[str | Path]:
    if succeeds([PYTHON, "-m", "pip", "--version"]):
        return [PYTHON, "-m", "pip"]

    tree = UNPACKED_TREES / "python3-pip-whl"

    def find_wheels() -> list[Path]:
        pattern = "usr/share/python-wheels/pip-*.whl"
        return [*Path("/").glob(pattern), *tree.glob(pattern)]

    if not find_wheels():
        provide_package("python3-pip-whl")
    pip: list[str | Path] = [PYTHON, find_wheels()[0] / "pip"]
    if SYSTEM_CERTIFICATES.exists() or "PIP_CERT" in os.environ:
        return pip
    # An option would override the certificates that pip.conf names, as for a proxy.
    if ".cert=" in capture([*pip, "config", "list"])[1]:
        return pip
    # Debian's pip has no certificates of its own, and their bundle is made only by an install.
    bundle = VENV / "certificates.pem"
    parts = sorted(tree.glob("usr/share/ca-certificates/mozilla/*.crt"))
    bundle.write_bytes(b"\n".join(part.read_bytes() for part in parts))
    return [*pip, "--cert", bundle]


def missing_wheels(pins: list[str]) -> list[str]:
    site = site_packages()
    return [
        pin
        for pin in pins
        if not (site / f"{pin.replace('-', '_').replace('==', '-')}.dist-info").exists()
    ]


def need_wheels(pins: list[str], *pip_options: str) -> None:
    if not venv_works():
        create_venv()
    if missing := missing_wheels(pins):
        names = " ".join(missing)
        pip = [*find_pip(), *pip_options]
        say(f"installing {names} into .venv")
        run_quietly(
            [*pip, "install", "--disable-pip-version-check", "--only-binary=:all:", *missing],
            f"pip could not install {names}: docs/building.md lists what to install by hand",
        )


def find_test_python() -> str:
    """A Python with the test tools: the pinned ones, unless they cannot be fetched."""
    if venv_works() and not missing_wheels(TESTERS):
        return str(PYTHON)
    has_spare = succeeds(["python3", "-c", "import numpy, pytest"])
    try:
        need_wheels(TESTERS, *(["--retries=0", "--timeout=5"] if has_spare else []))
    except DevError:
        if not has_spare:
            raise
        say("using python3's own pytest and NumPy, as the pinned ones cannot be fetched")
        return "python3"
    return str(PYTHON)


def version_of(program: str | Path) -> tuple[int, ...]:
    """Major and minor, or () if the program does not run."""
    succeeded, output = capture([program, "--version"])
    match = re.search(r"(\d+)\.(\d+)", output)
    return tuple(map(int, match.groups())) if succeeded and match else ()


def find_build_tool(name: str, oldest: tuple[int, int], pin: str) -> Path:
    on_path = shutil.which(name)
    if on_path and version_of(on_path) >= oldest:
        return Path(on_path).absolute()
    need_wheels([pin])
    return BIN / name


def find_meson() -> Path:
    return find_build_tool("meson", (1, 1), MESON)


def find_ninja() -> Path:
    return find_build_tool("ninja", (1, 11), NINJA)


def toolkit_problem(nvcc: Path) -> str | None:
    """Why a toolkit cannot compile a kernel beside this machine's gcc, if it cannot."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "probe.cu")
        source.write_text(TOOLKIT_PROBE)
        succeeded, output = capture([nvcc, "-ptx", source, "-o", source.with_suffix(".ptx")])
    if succeeded:
        return None
    first_error = re.search(r"error:? (?:#error )?(.*)", output)
    return first_error[1] if first_error else output.strip()


def find_nvcc() -> Path:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [f"{home}/bin/nvcc" for home in homes if home] + ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for found in dict.fromkeys(filter(None, map(shutil.which, places))):
        # nvcc looks for its parts beside the name that it was called by, so links must be followed.
        nvcc = Path(found).resolve()
        problem = toolkit_problem(nvcc)
        if problem is None:
            return nvcc
        say(f"not using {found}: {problem}")

    need_wheels(CUDA_WHEELS)
    nvcc = site_packages() / "nvidia" / "cu13" / "bin" / "nvcc"
    if (problem := toolkit_problem(nvcc)) is not None:
        raise DevError(f"NVIDIA's wheels do not work here ({problem}): install CUDA 12.4 or newer")
    return nvcc
