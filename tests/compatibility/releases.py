"""Where the recorded releases and this build's files are. The environment names the build."""

import hashlib
import os
from pathlib import Path

import abi

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent.parent
BUILD = Path(os.environ["GPUMEM_BUILD_DIR"])
LIBRARIES = {"gpumem": "libgpumem.so.1", "gpumem_sim": "libgpumem_sim.so"}
CHECKSUMS = "SHA256SUMS"


def recorded() -> list[Path]:
    """The releases' folders, oldest first."""
    folders = FOLDER.glob("[0-9]*.[0-9]*")
    return sorted(folders, key=lambda folder: [int(part) for part in folder.name.split(".")])


def built_interface(name: str) -> abi.Interface:
    return abi.read_interface(ROOT / "include" / f"{name}.h", BUILD / "src" / LIBRARIES[name])


def checksums(release: Path) -> str:
    """As sha256sum writes them."""
    return "".join(
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(release)}\n"
        for file in sorted(release.rglob("*"))
        if file.is_file() and file.name != CHECKSUMS
    )
