"""Paths, messages and child processes."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
UNPACKED_TREES = VENV / "debian" / "trees"  # written by provide.sh
CORES = len(os.sched_getaffinity(0))

Command = Sequence[str | Path]


class DevError(Exception):
    """A step failed. The message says what to do about it."""


def say(message: str) -> None:
    print(f"dev: {message}", flush=True)


def capture(command: Command) -> tuple[bool, str]:
    """Whether a command could start and succeeded, and all that it printed."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        return False, str(error)
    return result.returncode == 0, result.stdout


def succeeds(command: Command) -> bool:
    return capture(command)[0]


def run_quietly(command: Command, failure: str) -> None:
    """Runs a command, and shows its output only if it fails."""
    succeeded, output = capture(command)
    if not succeeded:
        print(output, flush=True)
        raise DevError(failure)


def run(command: Command) -> int:
    """Runs a command in view. Its status is as a shell would give it."""
    status = subprocess.call(command)
    return status if status >= 0 else 128 - status
