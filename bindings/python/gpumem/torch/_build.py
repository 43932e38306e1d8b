"""Compiles the allocator against the installed PyTorch, once, into a cache."""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from .. import _native

SOURCES = Path(__file__).resolve().parent
OLDEST_PYTORCH = (2, 11)
NEWEST_PYTORCH = (2, 16)  # that `./dev torch` has passed with. Newer ones are tried too.
# Wheels split these up: CUDA 13's runtime comes without crt/, which Triton's wheel has.
CUDA_HEADERS = ("cuda_runtime.h", "cuda.h", "crt/host_config.h")


class AdapterError(RuntimeError):
    """The adapter for PyTorch cannot be built or loaded. The message says what is missing."""


class CompileError(AdapterError):
    """The message is the compiler's command and all its output."""


@dataclass(frozen=True)
class PyTorch:
    """What the adapter depends on in one build of PyTorch."""

    folder: Path
    version: str
    commit: str
    cuda: str
    uses_cxx11_abi: bool

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in self.version.split(".")[:2])


def build() -> Path:
    """The path of the adapter for the installed PyTorch. Compiles it unless it is in the cache."""
    pytorch = find_pytorch()
    target = cache_folder() / f"torch-{pytorch.version}-{cache_key(pytorch)}.so"
    try:
        make_once(target, lambda output: compile_adapter(pytorch, output))
    except CompileError as error:
        raise misfit(pytorch, "compile", str(error), target) from None
    except OSError as error:
        raise AdapterError(
            f"cannot write the adapter to {target.parent} ({error}): "
            "set GPUMEM_CACHE_DIR to a folder that you can write"
        ) from error
    return target


def load() -> ctypes.CDLL:
    """Opens the adapter for the installed PyTorch, after `build`."""
    # The adapter has no search path, so it binds to the libraries that are loaded by now.
    path = build()
    _native.library()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        failure = misfit(find_pytorch(), "load", str(error), path)
        raise AdapterError(f"{failure}\nDelete {path} to have it built again.") from None


def misfit(pytorch: PyTorch, step: str, output: str, adapter: Path) -> AdapterError:
    """Writes a failed step's output beside the adapter, and gives an error of a few lines."""
    lines = [f"the adapter does not {step} with PyTorch {pytorch.version}."]
    if pytorch.release > NEWEST_PYTORCH:
        lines.append(
            f"It is known to work with PyTorch {dotted(OLDEST_PYTORCH)} to "
            f"{dotted(NEWEST_PYTORCH)}: install one of those, or a newer gpumem."
        )
    else:
        lines.append(first_error(output))
    log = adapter.with_suffix(".log")
    try:
        log.write_text(f"{output}\n", errors="replace")
        lines.append(f"The whole output is in {log}")
    except OSError as error:
        lines.append(f"The output could not be kept: {error}")
    return AdapterError("\n".join(lines))


def first_error(output: str) -> str:
    """The first line that reports an error, or else the last line, cut to a readable length."""
    found = re.search(r"\berror: .*", output.split("\n", 1)[-1])  # past the compiler's command
    return (found[0] if found else output.strip().rpartition("\n")[2])[:300]


def dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def find_pytorch() -> PyTorch:
    try:
        import torch
    except ImportError as error:
        raise AdapterError(f"PyTorch cannot be imported: {error}") from error
    if torch.version.cuda is None:
        raise AdapterError(f"PyTorch {torch.__version__} was built without CUDA")
    found = PyTorch(
        Path(torch.__file__).resolve().parent,
        str(torch.__version__),
        torch.version.git_version,
        torch.version.cuda,
        torch.compiled_with_cxx11_abi(),
    )
    if found.release < OLDEST_PYTORCH:
        oldest = dotted(OLDEST_PYTORCH)
        raise AdapterError(f"the adapter needs PyTorch {oldest} or later, not {found.version}")
    return found


def cache_folder() -> Path:
    if chosen := os.environ.get("GPUMEM_CACHE_DIR", "").strip():
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(
        base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "gpumem"
    ).absolute()


def cache_key(pytorch: PyTorch) -> str:
    """Has no path and no compiler in it, so that a machine without one can use a copied cache."""
    facts = (pytorch.version, pytorch.commit, pytorch.cuda, platform.machine(), flags(pytorch))
    digest = hashlib.sha256(repr(facts).encode())
    for file in (*sorted(SOURCES.glob("*.?pp")), Path(_native.include_folder(), "gpumem.h")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


def make_once(target: Path, make: Callable[[Path], None]) -> None:
    """`target` appears whole or not at all, and of processes that start together one makes it."""
    if target.exists():
        return
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    prefix = f"{target.name}.building-"
    with open(f"{target}.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The kernel drops it if this process is killed.
        except OSError:
            pass  # On a file system without locks, each process makes a copy of its own.
        else:
            for leftover in target.parent.iterdir():
                if leftover.name.startswith(prefix):
                    shutil.rmtree(leftover, ignore_errors=True)
        if target.exists():
            return
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
            output = Path(folder, target.name)
            make(output)
            with output.open("rb") as file:
                os.fsync(file.fileno())
            output.replace(target)


def flags(pytorch: PyTorch) -> list[str]:
    return [
        "-std=c++17" if pytorch.release == OLDEST_PYTORCH else "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(pytorch.uses_cxx11_abi)}",
        f"-DGPUMEM_TORCH_RELEASE={pytorch.release[0] * 100 + pytorch.release[1]}",
        *("-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
    ]


def compile_adapter(pytorch: PyTorch, output: Path) -> None:
    try:
        library = _native.library_path()
    except FileNotFoundError as error:
        raise AdapterError(str(error)) from None
    compile_library(pytorch, [*sorted(SOURCES.glob("*.cpp")), library], output)


def compile_library(pytorch: PyTorch, inputs: Iterable[Path], output: Path) -> None:
    """Makes a shared library from sources that use PyTorch's C++ interface."""
    command = [*find_compiler(), *flags(pytorch), f"-I{_native.include_folder()}"]
    for folder in (pytorch.folder / "include", *find_cuda_headers(header_folders(pytorch))):
        command += ["-isystem", str(folder)]
    command += [*map(str, inputs), "-o", str(output)]
    command += [f"-L{pytorch.folder / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode != 0 or not output.exists():
        printed = result.stdout or f"The compiler ended with status {result.returncode}."
        raise CompileError(f"{shlex.join(command)}\n{printed}")


def find_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise AdapterError(f"CXX names the compiler {chosen[0]}, which was not found")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise AdapterError(
        "the adapter for PyTorch needs a C++ compiler, once: install g++, set CXX, or run "
        f"`python -m gpumem.torch` on another machine and copy its result to {cache_folder()}"
    )


def header_folders(pytorch: PyTorch) -> list[Path]:
    """Where CUDA's headers may be. PyTorch's own wheels are first, as they are of its version."""
    sites = [pytorch.folder.parent, *(Path(entry) for entry in sys.path if entry)]
    wheels = (f"cu{pytorch.cuda.split('.')[0]}", "cuda_runtime", "cuda_nvcc")
    toolkits = [
        Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)
    ]
    if nvcc := shutil.which("nvcc"):
        toolkits.append(Path(nvcc).resolve().parent.parent)
    toolkits += [
        Path(sys.prefix, "targets", f"{platform.machine()}-linux"),
        Path("/usr/local/cuda"),
    ]
    return [
        *(site / "nvidia" / wheel / "include" for site in sites for wheel in wheels),
        *(toolkit / "include" for toolkit in toolkits),
        *(site / "triton" / "backends" / "nvidia" / "include" for site in sites),
    ]


def find_cuda_headers(candidates: Iterable[Path]) -> list[Path]:
    """The first folder that has each header, in the candidates' order."""
    missing = set(CUDA_HEADERS)
    folders = []
    for folder in candidates:
        if found := {header for header in missing if os.path.isfile(folder / header)}:
            folders.append(folder)
            missing -= found
    if missing:
        raise AdapterError(
            f"the adapter for PyTorch needs CUDA's {', '.join(sorted(missing))}: install the "
            "triton package, which has them, or set CUDA_HOME to a CUDA Toolkit"
        )
    return folders
