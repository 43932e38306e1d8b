"""Runs programs under `gpumem run`, for the tests of keeping."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

from conftest import kernels_path

from gpumem import _native

START = """
    import contextlib, json, os, signal, sys, time
    import gpumem
    context = gpumem.Context()
    module = context.load_module({kernels!r})
    names = "spin", "set_words", "increment_words", "write_to_address", "assert_is_zero"
    spin, set_words, increment_words, write_to_address, assert_is_zero = map(module.kernel, names)
    tries = int(os.environ.get("GPUMEM_RESTART_COUNT", 0))
    def die():
        sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    def say(value):
        print(json.dumps(value), flush=True)
"""


def program(code):
    start = textwrap.dedent(START).format(kernels=str(kernels_path("test_kernels")))
    return [sys.executable, "-c", start + textwrap.dedent(code)]


def tool(*options):
    return [_native.tool_path(), "run", "--no-frameworks", *map(str, options), "--"]


def run(command, status, **settings):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=200, env=os.environ | settings
    )
    assert result.returncode == status, f"{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
    return result


def answers_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextlib.contextmanager
def idle_keeper(*prefix):
    """Gives the process of a keeper whose command only waits, and its address."""
    command = [*prefix, *tool(), "sh", "-c", 'echo "$GPUMEM_KEEPER"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process, process.stdout.readline().decode().strip()
