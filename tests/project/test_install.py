"""Programs outside the checkout work against an installed copy, on the simulator."""

import json
import os
import re
import shutil
import sys
import unittest
from pathlib import Path

from installed import EXAMPLES, HERE, InstalledTest, faulted_frees
from project import HEAP_USER, ROOT, STRICT_C99, STRICT_CPP17, c_compiler, cpp_compiler

VERSION = os.environ["GPUMEM_VERSION"]


class Install(InstalledTest):
    def build(self, name, flags):
        source = shutil.copy(HERE / f"{name}.c", self.scratch)
        self.output_of(*c_compiler(), *STRICT_C99, source, "-o", name, *flags)
        return self.scratch / name

    def run_linked(self, program):
        """Only its run path can lead it to the library."""
        return self.output_of(program, GPUMEM_DRIVER="sim", LD_LIBRARY_PATH="")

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
        tool = self.staged("GPUMEM_BINDIR") / "gpumem"
        self.addCleanup(tool.rename(tool.with_name("hidden")).rename, tool)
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

    def test_nvcc_takes_the_flags_of_pkg_config_and_its_program_finds_the_library(self):
        program = self.build_with_nvcc(EXAMPLES / "quickstart.cpp", "-x", "cu")
        self.assertEqual(self.run_linked(program), "GPU\n")

    def test_the_example_with_launches_and_cub_builds(self):
        self.assertIn(
            b"gpumem_use_begin", self.build_with_nvcc(EXAMPLES / "cuda_work.cu").read_bytes()
        )

    def test_cccl_takes_the_memory_resource(self):
        program = self.build_with_nvcc(HERE / "resource_user.cpp")
        self.assertEqual(self.run_linked(program), "the resource works\n")

    def test_a_c99_program_declares_outside_work_in_one_statement(self):
        program = self.build("use_user", self.pkg_config("--cflags", "--libs", "gpumem"))
        self.assertEqual(
            self.run_linked(program), "GPUMEM_SUCCESS copied\nGPUMEM_ERROR_INVALID_HANDLE\n"
        )

    def test_the_ctypes_script_shows_each_free_report_a_fault(self):
        output = self.run_script("free_reports_fault.py", GPUMEM_DRIVER="sim")
        self.assertEqual(output, faulted_frees("buffer", "stream", "context"))

    def test_the_ctypes_script_launches_a_kernel(self):
        self.copied(EXAMPLES / "demo_kernels.cu")
        source = self.copied(EXAMPLES / "demo_kernels_sim.cpp")
        flags = ["-std=c++17", "-shared", "-fPIC", *self.pkg_config("--cflags", "gpumem")]
        self.output_of(*cpp_compiler(), *flags, source, "-o", "kernels.so")
        output = self.run_script("launch.py", "kernels.so", GPUMEM_DRIVER="sim")
        self.assertEqual(output, "2.0 4.0 6.0 8.0\n")

    @unittest.skipUnless(shutil.which("luajit"), "luajit is not on the PATH")
    def test_a_language_with_no_header_uses_structs_callbacks_and_finalizers(self):
        output = self.output_of(
            *("luajit", self.copied(EXAMPLES / "no_header.lua")),
            GPUMEM_DRIVER="sim",
            LD_LIBRARY_PATH=self.library_path(),
        )
        self.assertRegex(
            output, r"\AGPU\nGPUMEM_ERROR_OUT_OF_RANGE: .+\n10 bytes live\n0 bytes live\n\Z"
        )

    @unittest.skipUnless(shutil.which("cmake"), "cmake is not on the PATH")
    def test_cmake_finds_a_prefix_that_has_moved(self):
        self.copied(EXAMPLES / "cmake/CMakeLists.txt")
        self.copied(EXAMPLES / "quickstart.c")
        self.output_of("cmake", "-GNinja", "-S.", "-Bout", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.output_of("cmake", "--build", "out")
        self.assertEqual(self.run_linked(self.scratch / "out/quickstart"), "Hello, GPU\n")

    @unittest.skipUnless(shutil.which("cmake"), "cmake is not on the PATH")
    def test_cmake_accepts_only_the_versions_that_this_one_serves(self):
        served = ["", "1", "1.0", f"{VERSION} EXACT", "0.9...<2", f"1...{VERSION}"]
        refused = ["0.9", "1.999", "2", f"0.9...<{VERSION}", "2...3"]
        lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
        for version in served + refused:
            lines += [
                f"find_package(gpumem {version} QUIET PATHS {self.prefix} NO_DEFAULT_PATH)",
                f'if(gpumem_FOUND)\nmessage(STATUS "served [{version}]")\nendif()',
            ]
        (self.scratch / "CMakeLists.txt").write_text("\n".join(lines))
        output = self.output_of("cmake", "-GNinja", "-S.", "-Bout")
        self.assertEqual(re.findall(r"served \[(.*)\]", output), served)


if __name__ == "__main__":
    unittest.main(verbosity=2)
