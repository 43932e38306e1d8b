"""The cache of PyTorch's adapter, and the search for what its build needs. Needs no PyTorch."""

import dataclasses
import os
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from gpumem.torch import AdapterError, _build

PYTORCH = _build.PyTorch(Path("/site/torch"), "2.11.0+cu130", "abc", "13.0", True)
FUTURE_PYTORCH = dataclasses.replace(PYTORCH, version="3.0.0")
JUNK_COMPILER = """sh -c 'until [ "$1" = -o ]; do shift; done; echo built > "$2"' sh"""
FAILING_COMPILER = "sh -c 'echo In file a.h; echo a.h:1: error: no such member; seq 5000; exit 1'"
MAKER = """
import os, signal, sys, time
from pathlib import Path
from gpumem.torch._build import make_once

def make(output):
    print("made", flush=True)
    output.write_text("half")
    if sys.argv[2] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.3)
    output.write_text("whole")

make_once(Path(sys.argv[1]), make)
print(Path(sys.argv[1]).read_text())
"""


def start_maker(target, fate="live"):
    command = [sys.executable, "-c", MAKER, target, fate]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def add_headers(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def failure_of(step, cache):
    """The message and the log. The whole traceback is short, and names the log."""
    with pytest.raises(AdapterError) as failure:
        step()
    (log,) = cache.glob("*.log")
    printed = "".join(traceback.format_exception(failure.type, failure.value, None))
    assert len(printed.splitlines()) <= 4
    assert len(printed.replace(str(cache), "")) < 600
    assert str(log) in printed
    return str(failure.value), log.read_text()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUMEM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(_build, "find_pytorch", lambda: PYTORCH)
    add_headers(tmp_path / "include", *_build.CUDA_HEADERS)
    return tmp_path / "cache"


def test_importing_the_plugins_imports_no_framework():
    code = "import sys, gpumem.torch, gpumem.cupy; print({'torch', 'cupy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_of_processes_that_start_together_one_builds(tmp_path):
    makers = [start_maker(tmp_path / "new" / "adapter.so") for _ in range(3)]
    words = [word for maker in makers for word in maker.communicate()[0].split()]
    assert sorted(words) == ["made", "whole", "whole", "whole"]


def test_a_killed_build_is_done_again_and_leaves_nothing(tmp_path):
    target = tmp_path / "adapter.so"
    killed = start_maker(target, "die")
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert not target.exists()
    assert start_maker(target).communicate()[0] == "made\nwhole\n"
    assert sorted(os.listdir(tmp_path)) == ["adapter.so", "adapter.so.lock"]


def test_a_cached_adapter_needs_no_compiler(cache, monkeypatch):
    monkeypatch.setenv("CXX", JUNK_COMPILER)
    path = _build.build()
    assert (path.parent, path.read_text()) == (cache, "built\n")
    monkeypatch.setenv("CXX", "absent")
    assert _build.build() == path


def test_a_missing_compiler_is_named_and_caches_nothing(cache, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    with pytest.raises(AdapterError, match="CXX names the compiler absent"):
        _build.build()
    assert [file.suffix for file in cache.iterdir()] == [".lock"]


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        (FAILING_COMPILER, "error: no such member"),
        ("sh -c 'seq 5000; echo killed; exit 1'", "killed"),
        ("false", "ended with status 1"),
        ("sh -c 'echo error: $(seq 5000); exit 1'", "error: 1 2 3"),
    ],
)
def test_a_failed_build_says_why_briefly_and_caches_nothing(cache, monkeypatch, compiler, reason):
    monkeypatch.setenv("CXX", compiler)
    message, log = failure_of(_build.build, cache)
    assert "does not compile with PyTorch 2.11.0+cu130" in message
    assert reason in message
    assert "known to work" not in message
    assert reason in log
    assert sorted(file.suffix for file in cache.iterdir()) == [".lock", ".log"]


@pytest.mark.parametrize(
    ("compiler", "step", "logged"),
    [(FAILING_COMPILER, "compile", "\n5000\n"), (JUNK_COMPILER, "load", "file too short")],
)
def test_a_future_release_that_does_not_fit_names_those_that_do(
    cache, monkeypatch, compiler, step, logged
):
    monkeypatch.setattr(_build, "find_pytorch", lambda: FUTURE_PYTORCH)
    monkeypatch.setenv("CXX", compiler)
    message, log = failure_of(_build.load, cache)
    assert f"does not {step} with PyTorch 3.0.0" in message
    assert f"known to work with PyTorch 2.11 to 2.{_build.NEWEST_PYTORCH[1]}:" in message
    assert logged in log


def test_a_future_release_that_fits_is_used(cache, monkeypatch):
    monkeypatch.setattr(_build, "find_pytorch", lambda: FUTURE_PYTORCH)
    monkeypatch.setenv("CXX", JUNK_COMPILER)
    assert _build.build().read_text() == "built\n"


def test_a_damaged_adapter_is_named_even_if_no_log_can_be_written(cache, monkeypatch):
    monkeypatch.setenv("CXX", JUNK_COMPILER)
    path = _build.build()
    path.with_suffix(".log").mkdir()
    with pytest.raises(AdapterError, match=r"file too short\n.*could not be kept") as failure:
        _build.load()
    assert f"Delete {path}" in str(failure.value)


def test_having_no_compiler_is_explained(cache, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(cache))
    with pytest.raises(AdapterError, match=r"needs a C\+\+ compiler"):
        _build.build()


def test_a_missing_library_is_not_blamed_on_the_cache(cache, monkeypatch):
    monkeypatch.setattr(_build._native, "_PACKAGE", cache / "a" / "b" / "c")
    monkeypatch.setenv("GPUMEM_BUILD_DIR", str(cache))
    monkeypatch.setattr(_build, "cache_key", lambda pytorch: "key")
    with pytest.raises(AdapterError, match=r"libgpumem\.so\.1 is missing") as failure:
        _build.build()
    assert "GPUMEM_CACHE_DIR" not in str(failure.value)


def test_a_cache_that_cannot_be_written_is_explained(cache):
    cache.touch()
    with pytest.raises(AdapterError, match="set GPUMEM_CACHE_DIR"):
        _build.build()


def test_the_cache_follows_xdg_unless_that_is_relative(monkeypatch):
    monkeypatch.delenv("GPUMEM_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", "/home/user")
    for base, folder in (("/cache", "/cache/gpumem"), ("cache", "/home/user/.cache/gpumem")):
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert _build.cache_folder() == Path(folder)


def test_the_key_follows_the_sources_and_pytorchs_build_but_no_path(tmp_path, monkeypatch):
    key = _build.cache_key(PYTORCH)
    for change in (
        {"version": "2.11.1"},
        {"commit": "d"},
        {"cuda": "12.8"},
        {"uses_cxx11_abi": False},
    ):
        assert _build.cache_key(dataclasses.replace(PYTORCH, **change)) != key
    monkeypatch.setattr(_build, "SOURCES", shutil.copytree(_build.SOURCES, tmp_path / "moved"))
    assert _build.cache_key(dataclasses.replace(PYTORCH, folder=tmp_path)) == key
    (tmp_path / "moved" / "adapter.cpp").write_text("changed")
    assert _build.cache_key(PYTORCH) != key


def test_headers_are_put_together_from_wheels(tmp_path):
    runtime = add_headers(tmp_path / "nvidia/cu13/include", "cuda_runtime.h", "cuda.h")
    pytorch = dataclasses.replace(PYTORCH, folder=tmp_path / "torch")
    candidates = [each for each in _build.header_folders(pytorch) if each.is_relative_to(tmp_path)]
    with pytest.raises(AdapterError, match=r"needs CUDA's crt/host_config\.h: install"):
        _build.find_cuda_headers(candidates)
    triton = add_headers(tmp_path / "triton/backends/nvidia/include", *_build.CUDA_HEADERS)
    assert _build.find_cuda_headers(candidates) == [runtime, triton]
