"""Runs the Meson tests and counts their results."""

import json
import os
import platform
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from building import Build
from common import run, say, succeeds

SANITIZER_SETTINGS = {
    "ASAN_OPTIONS": "detect_stack_use_after_return=1:halt_on_error=1",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    # TSan pauses at each exit to let other threads race with it, by default for a whole second.
    "TSAN_OPTIONS": "halt_on_error=1:second_deadlock_stack=1:atexit_sleep_ms=50",
}
OUTCOMES = {"OK": "passed", "EXPECTEDFAIL": "passed", "SKIP": "skipped"}


def without_address_randomisation() -> list[str]:
    """gcc's sanitizers can fail to start under the wide randomisation of newer kernels."""
    command = ["setarch", platform.machine(), "--addr-no-randomize"]
    return command if succeeds([*command, "true"]) else []


def count_gpu_tests(build: Build) -> int:
    return sum("gpumem:gpu" in test["suite"] for test in build.introspect("tests"))


def explain_skips(results: list[dict[str, Any]]) -> None:
    """Meson shows only a skipped test's exit status."""
    names_by_reason = defaultdict(list)
    for result in results:
        reason = re.search(r"(?m)^skipped: (.*)", result.get("stdout") or "")
        if result["result"] == "SKIP" and reason:
            names_by_reason[reason[1]].append(result["name"].rpartition("gpumem:")[2])
    for text, names in names_by_reason.items():
        say(f"skipped, as {text}: {', '.join(names)}")


def run_tests(build: Build, *, on_gpu: bool, sanitized: bool, extra: list[str]) -> int:
    build.compile("meson-test-prereq")

    command: list[str | Path] = [build.meson, "test", "-C", build.folder]
    command += ["--no-rebuild", "--print-errorlogs", "--logbase=dev"]
    if on_gpu:
        # One at a time, as a test may take most of the device's memory or watch its free bytes.
        command += ["--suite=gpu", "--num-processes=1"]
    else:
        command += ["--no-suite=gpu"]
        os.environ["GPUMEM_DRIVER"] = "sim"
    if sanitized:
        command = [*without_address_randomisation(), *command, "--timeout-multiplier=5"]
        for name, value in SANITIZER_SETTINGS.items():
            os.environ.setdefault(name, value)

    # Meson may add the name of a test setup or wrapper to that of the log.
    logs = build.folder / "meson-logs"
    for old in logs.glob("dev*.json"):
        old.unlink()
    status = run([*command, *extra])
    results = [
        json.loads(line) for log in logs.glob("dev*.json") for line in log.read_text().splitlines()
    ]
    counts = Counter(OUTCOMES.get(result["result"], "failed") for result in results)
    explain_skips(results)

    ran_none = counts["passed"] + counts["failed"] == 0
    if ran_none:
        say("no test ran")
    if not on_gpu:
        counts["skipped"] += count_gpu_tests(build)
        say("the GPU suite was skipped: run it with ./dev test --gpu")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if status != 0 or counts["failed"] or ran_none else 0
