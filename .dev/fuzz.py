"""Runs the targets of tests/fuzz under clang's libFuzzer."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import tools
from building import Build
from common import ROOT, DevError, capture, say, succeeds
from testing import SANITIZER_SETTINGS, without_address_randomisation

CORPUS = ROOT / "tests" / "fuzz" / "corpus"
TARGETS = sorted(folder.name for folder in CORPUS.iterdir())
PROBE = 'extern "C" int LLVMFuzzerTestOneInput(const char *, unsigned long) { return 0; }'


def has_libfuzzer() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "probe.cpp")
        source.write_text(PROBE)
        return succeeds(["clang++", "-fsanitize=fuzzer,address", source, "-o", f"{source}.out"])


def need_clang() -> None:
    if not shutil.which("clang++"):
        tools.provide_package("clang", "clang", "clang++")
    if not has_libfuzzer():
        tools.provide_package(f"libclang-rt-{tools.version_of('clang++')[0]}-dev")
    if not has_libfuzzer():
        raise DevError("clang++ cannot link libFuzzer: have clang and libclang-rt-dev installed")


def run_target(program: Path, target: str, seconds: int) -> bool:
    """The inputs that it finds stay in the build folder, and the next run starts from them."""
    found = program.parent / "found" / target
    found.mkdir(parents=True, exist_ok=True)
    os.environ["GPUMEM_FUZZ_TARGET"] = target
    say(f"fuzzing {target} for {seconds} s")
    options = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=4096", "-len_control=20"]
    options += ["-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={found}-"]
    command: list[str | Path] = [*without_address_randomisation(), program, *options]
    passed, output = capture([*command, found, CORPUS / target])
    runs = re.search(r"number_of_executed_units: (\d+)", output)
    print(f"  {runs[1]} inputs passed" if passed and runs else output, flush=True)
    return passed


def fuzz(seconds: int, targets: list[str]) -> int:
    if seconds < 1:
        raise DevError("SECONDS must be 1 or more")
    tools.need_compiler()
    tools.need_catch()
    need_clang()
    os.environ |= {"CC": "clang", "CXX": "clang++"}
    build = Build("fuzz")
    program = "tests/fuzz/fuzz_targets"
    build.compile(program, "src/libgpumem_sim.so")

    os.environ.setdefault("UBSAN_OPTIONS", SANITIZER_SETTINGS["UBSAN_OPTIONS"])
    chosen = targets or TARGETS
    failed = [name for name in chosen if not run_target(build.folder / program, name, seconds)]
    say(f"fuzzing failed: {', '.join(failed)}" if failed else "fuzzing found nothing")
    return 1 if failed else 0
