"""What the project's own checks share. Meson names the built files in the environment."""

import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
HEAP_USER = ROOT / "tests" / "project" / "heap_user.cu"
STRICT_C99 = ["-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]
STRICT_CPP17 = [
    "-std=c++17",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
    "-Wconversion",
    "-Werror",
]


def cpp_compiler():
    return shlex.split(os.environ["CXX"])


def c_compiler():
    return shlex.split(os.environ["CC"])


def without_comments(header):
    return re.sub(r"/\*.*?\*/", "", (ROOT / "include" / header).read_text(), flags=re.DOTALL)


def path_without_nvcc(scratch):
    """Each folder that holds nvcc gives way to one of links, since it may hold gcc too."""
    folders = []
    for number, folder in enumerate(map(Path, os.get_exec_path())):
        if (folder / "nvcc").exists():
            links = scratch / f"path-{number}"
            links.mkdir()
            for program in folder.iterdir():
                if program.name not in ("nvcc", "ptxas", "fatbinary", "nvlink", "cudafe++"):
                    (links / program.name).symlink_to(program.absolute())
            folder = links
        folders.append(str(folder))
    return os.pathsep.join(folders)


class ProjectTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def output_of(self, *command, **variables):
        result = subprocess.run(
            command,
            capture_output=True,
            text=True,
            cwd=self.scratch,
            env=os.environ | {"LC_ALL": "C"} | variables,
        )
        self.assertEqual(result.returncode, 0, f"{command}\n{result.stdout}{result.stderr}")
        return result.stdout
