"""Compiles CUDA source to PTX that every driver from CUDA 12.0 on loads.

Usage: portable_ptx.py OUTPUT NVCC [NVCC_ARGUMENT...]

A driver refuses PTX whose `.version` is newer than its own, whatever the code uses, and nvcc always
writes its newest. So the version is lowered, and ptxas then proves that the code needs no more.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PTX_VERSION = "8.0"  # that of CUDA 12.0
ARCHITECTURE = "75"  # the oldest that CUDA 13 compiles for


def main(output: Path, nvcc: str, arguments: list[str]) -> None:
    command = [nvcc, "-ptx", f"-arch=compute_{ARCHITECTURE}", *arguments, "-o", str(output)]
    if subprocess.call(command) != 0:
        sys.exit(1)

    code, count = re.subn(
        rb"(?m)^\.version \S+", f".version {PTX_VERSION}".encode(), output.read_bytes()
    )
    if count != 1:
        sys.exit(f"{output}: expected one .version line, found {count}")
    output.write_bytes(code)

    with tempfile.TemporaryDirectory() as scratch:
        check = [nvcc, "-cubin", f"-arch=sm_{ARCHITECTURE}", str(output), "-o", f"{scratch}/check"]
        if subprocess.call(check) != 0:
            sys.exit(
                f"{output}: the code needs more than PTX {PTX_VERSION}, the most CUDA 12.0 loads"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
