"""A Meson project outside the checkout builds gpumem as its subproject, with no Catch2."""

import os
import shutil
import unittest

from project import ROOT, ProjectTest


class Subproject(ProjectTest):
    def test_a_program_builds_and_runs_on_the_simulator(self):
        for name in ("subproject/meson.build", "quickstart.cpp"):
            shutil.copy(ROOT / "docs" / "examples" / name, self.scratch)
        copy = self.scratch / "subprojects" / "gpumem"
        copy.mkdir(parents=True)
        for name in ("meson.build", "meson.options", "LICENSE"):
            shutil.copy(ROOT / name, copy)
        for name in ("bindings", "include", "kernels", "src", "tests/data"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("target"))

        meson, nvcc = os.environ["GPUMEM_MESON"], f"-Dgpumem:nvcc={os.environ['GPUMEM_NVCC']}"
        options = ["--buildtype=plain", "--wrap-mode=forcefallback"]
        self.output_of(meson, "setup", "out", nvcc, *options)
        self.output_of(meson, "compile", "-C", "out", "-j2", "./quickstart", "gpumem_sim")
        output = self.output_of("out/quickstart", GPUMEM_DRIVER="sim", LD_LIBRARY_PATH="")
        self.assertEqual(output, "GPU\n")


if __name__ == "__main__":
    unittest.main()
