"""One installed copy, which all the tests of a process share, and ways to build against it."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from project import ROOT, ProjectTest

HERE = Path(__file__).resolve().parent
EXAMPLES = ROOT / "docs" / "examples"
NVCC = [os.environ["GPUMEM_NVCC"], "-std=c++17", "-Werror", "all-warnings"]


@functools.cache
def staging_folder():
    """Under another root, because a test must not reconfigure the build's prefix."""
    folder = tempfile.TemporaryDirectory()
    install = [os.environ["GPUMEM_MESON"], "install", "-C", os.environ["GPUMEM_BUILD"]]
    subprocess.run([*install, "--no-rebuild", "--quiet", "--destdir", folder.name], check=True)
    return folder


@functools.cache
def has_cuda_runtime():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cpp").write_text(
            "#include <cuda_runtime_api.h>\n#include <cub/version.cuh>\n"
            "int main() { return cudaFree(nullptr); }\n"
        )
        return subprocess.run([*NVCC, "probe.cpp"], cwd=folder, capture_output=True).returncode == 0


class InstalledTest(ProjectTest):
    def setUp(self):
        super().setUp()
        self.stage = Path(staging_folder().name)
        self.prefix = self.stage / Path(os.environ["GPUMEM_PREFIX"]).relative_to("/")
        self.libraries = self.staged("GPUMEM_LIBDIR")

    def staged(self, folder_variable):
        folder = Path(os.environ["GPUMEM_PREFIX"], os.environ[folder_variable])
        return self.stage / folder.relative_to("/")

    def pkg_config(self, *arguments):
        return shlex.split(
            self.output_of(
                *("pkg-config", f"--define-variable=prefix={self.prefix}", *arguments),
                PKG_CONFIG_PATH=str(self.libraries / "pkgconfig"),
                PKG_CONFIG_SYSROOT_DIR="",
            )
        )

    def copied(self, file):
        return shutil.copy(file, self.scratch)

    def build_with_nvcc(self, source, *flags):
        if not has_cuda_runtime():
            self.skipTest("this toolkit lacks CCCL or the CUDA runtime")
        libraries = self.pkg_config("--cflags", "--libs", "gpumem")
        self.output_of(*NVCC, *flags, self.copied(source), "-o", "program", *libraries)
        return self.scratch / "program"

    def library_path(self):
        """The rest of the path may be what leads to the driver."""
        return os.pathsep.join(
            filter(None, [str(self.libraries), os.environ.get("LD_LIBRARY_PATH")])
        )

    def run_script(self, name, *arguments, **variables):
        """-S and -I leave the script nothing but the standard library."""
        command = [sys.executable, "-S", "-I", self.copied(ROOT / "bindings" / "ctypes" / name)]
        return self.output_of(
            *command, *arguments, LD_LIBRARY_PATH=self.library_path(), **variables
        )


def faulted_frees(*nouns):
    return "".join(f"gpumem_{noun}_free: GPUMEM_ERROR_DEVICE_FAULT\n" for noun in nouns)
