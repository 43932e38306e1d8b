"""The programs that the manual quotes."""

import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from conftest import kernels_path
from keeper_rig import run, tool

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"


def output_of(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_arrays_example_passes_its_own_checks():
    assert output_of("python_arrays.py", kernels_path("test_kernels")) == ""


def test_the_fault_example_rescues_its_array():
    assert output_of("python_fault.py") == "[1. 1. 1. 1.]\n"


def test_the_files_example_loads_its_checkpoint_and_saves_a_tensor(tmp_path):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({"bias": numpy.float32([1, 2, 3])}, tmp_path / "model.safetensors")
    assert output_of("python_files.py", tmp_path) == "bias (3,) float32\n[2. 3.]\n"


def test_the_keeping_example_ends_alike_with_and_without_a_keeper():
    assert output_of("python_keeping.py") == "[5 5 5]\n"
    result = run([*tool("--restarts", 1), sys.executable, EXAMPLES / "python_keeping.py"], 0)
    assert (result.stdout, result.stderr.count("restart")) == ("[5 5 5]\n", 1)


def test_the_sharing_example_sees_the_other_process_write():
    assert output_of("python_sharing.py") == "(2, 3) [[255, 255, 255], [0, 0, 0]]\n"


def test_the_regions_example_gets_the_same_results_under_its_limit():
    output = output_of("python_regions.py", kernels_path("test_kernels"))
    assert output == "the same results in 10 MiB as in 18 MiB\n"
