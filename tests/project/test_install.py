"""Programs outside the checkout work against an installed copy, on the simulator."""

import json
import os
import shlex
import shutil
import sys
import unittest
from pathlib import Path

from project import HEAP_USER, ROOT, STRICT_C99, STRICT_CPP17, ProjectTest, c_compiler, cpp_compiler

HERE = Path(__file__).resolve().parent
VERSION = os.environ["GPUMEM_VERSION"]


class Install(ProjectTest):
    def setUp(self):
        super().setUp()
        # Staged under another root, because a test must not reconfigure the build's prefix.
        self.stage = self.scratch / "stage"
        install = [os.environ["GPUMEM_MESON"], "install", "-C", os.environ["GPUMEM_BUILD"]]
        self.output_of(*install, "--no-rebuild", "--destdir", self.stage)
        self.libraries = self.staged("GPUMEM_LIBDIR")

    def staged(self, folder_variable):
        folder = Path(os.environ["GPUMEM_PREFIX"], os.environ[folder_variable])
        return self.stage / folder.relative_to("/")

    def pkg_config(self, *arguments):
        return shlex.split(
            self.output_of(
                *("pkg-config", *arguments),
                PKG_CONFIG_PATH=str(self.libraries / "pkgconfig"),
                PKG_CONFIG_SYSROOT_DIR=str(self.stage),
                PKG_CONFIG_ALLOW_SYSTEM_CFLAGS="1",
                PKG_CONFIG_ALLOW_SYSTEM_LIBS="1",
            )
        )

    def build(self, name, flags):
        source = shutil.copy(HERE / f"{name}.c", self.scratch)
        self.output_of(*c_compiler(), *STRICT_C99, source, "-o", name, *flags)
        return self.scratch / name

    def run_linked(self, program):
        return self.output_of(program, GPUMEM_DRIVER="sim", LD_LIBRARY_PATH=str(self.libraries))

    def test_a_c99_program_builds_with_pkg_config_and_runs(self):
        self.assertEqual(self.pkg_config("--modversion", "gpumem"), [VERSION])
        program = self.build("linked_user", self.pkg_config("--cflags", "--libs", "gpumem"))
        self.assertEqual(self.run_linked(program), f"gpumem {VERSION}: round trip\n")

    def test_a_cpp17_program_builds_with_pkg_config_and_runs(self):
        source = shutil.copy(ROOT / "docs" / "examples" / "quickstart.cpp", self.scratch)
        flags = self.pkg_config("--cflags", "--libs", "gpumem")
        self.output_of(*cpp_compiler(), *STRICT_CPP17, source, "-o", "quickstart", *flags)
        self.assertEqual(self.run_linked(self.scratch / "quickstart"), "GPU\n")

    def test_a_program_controls_the_simulator_that_the_library_loads(self):
        flags = self.pkg_config("--cflags", "--libs", "gpumem", "gpumem-sim")
        output = self.run_linked(self.build("simulator_user", flags))
        self.assertEqual(output, "GPUMEM_ERROR_DEVICE_FAULT\n")

    def test_a_program_with_no_header_uses_dlopen_and_dlclose(self):
        program = self.build("dlopen_user", ["-ldl"])
        library = self.libraries / "libgpumem.so.1"
        output = self.output_of(program, library, GPUMEM_DRIVER="sim", LD_LIBRARY_PATH="")
        self.assertEqual(output, "round trip\n" * 3)

    def test_a_rescue_finds_the_installed_tool(self):
        program = self.build("rescue_user", self.pkg_config("--cflags", "--libs", "gpumem"))
        self.assertEqual(self.run_linked(program), "rescued\n")
        (self.staged("GPUMEM_BINDIR") / "gpumem").unlink()
        self.assertRegex(self.run_linked(program), "HELPER_FAILED: .*GPUMEM_TOOL")

    def test_a_kernel_compiles_with_the_heap_header_and_no_warning(self):
        warnings = ["-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Wshadow,-Werror"]
        flags = [*self.pkg_config("--cflags-only-I", "gpumem"), *warnings, "-arch=sm_75"]
        self.output_of(os.environ["GPUMEM_NVCC"], *flags, "-c", HEAP_USER, "-o", "user.o")
        self.assertIn(b"count_up", (self.scratch / "user.o").read_bytes())

    def test_the_tool_finds_the_installed_library_and_simulator_unaided(self):
        tool = self.staged("GPUMEM_BINDIR") / "gpumem"
        output = self.output_of(tool, "info", "--json", GPUMEM_DRIVER="sim", LD_LIBRARY_PATH="")
        simulator = Path(json.loads(output)["driver"]["path"])
        self.assertEqual(simulator.resolve().parent, self.libraries.resolve())

    def test_run_gives_a_python_that_lacks_it_the_installed_package(self):
        (self.scratch / "torch.py").write_text("class version: cuda = '13.0'")
        code = """if True:
            import torch, gpumem
            print(gpumem.Context().from_host(b"ok").to_bytes().decode())
            print((gpumem.include_folder() / "gpumem.h").exists(), gpumem.__file__)
        """
        command = [self.staged("GPUMEM_BINDIR") / "gpumem", "run", sys.executable, "-c"]
        settings = {"GPUMEM_DRIVER": "sim", "PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
        output = self.output_of(*command, code, **settings)
        self.assertEqual(output, f"ok\nTrue {self.libraries}/gpumem-python/gpumem/__init__.py\n")


if __name__ == "__main__":
    unittest.main()
