"""gpumem.hpp is clean C++17 for each compiler, and refuses misuse when it is compiled."""

import os
import shutil
import subprocess
import unittest

from project import ROOT, STRICT_CPP17, ProjectTest, cpp_compiler

INCLUDES = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'bindings' / 'cpp'}"]
USER = """
#include <gpumem.hpp>
template class gpumem::Buffer<float>;
template class gpumem::Allocator<char>;
void use(const gpumem::Kernel &kernel, const gpumem::Heap &heap, gpumem::Buffer<float> &buffer) {
    kernel.launch({});
    kernel.launch({buffer.size(), {8, 8}}, heap, buffer, read_only(buffer), 1.5F);
    buffer.write(buffer.host_view());
}
float *use(const gpumem::Stream &stream, const gpumem::Buffer<float> &buffer) {
    stream.add_callback([](gpumem_status_t) {});
    return stream.use([](const float *, float *out) { return out; },
                      buffer.reading(), buffer.writing());
}
"""
MISUSES = {
    "kernel.launch({}, buffer.address());": "gpumem::untracked",
    "kernel.launch({}, std::string());": "argument must be trivially copyable",
    "buffer.write(std::vector<int>(1));": "must be of the buffer's type",
    "gpumem::Buffer<std::string> strings;": "elements must be trivially copyable",
    "buffer.slice(0, 1).host_view();": "deleted",
}


class CppHeader(ProjectTest):
    def compile(self, *command):
        (self.scratch / "user.cpp").write_text(USER)
        self.output_of(*command, *INCLUDES, "user.cpp")

    def test_the_build_compiler_gives_no_warning(self):
        self.compile(*cpp_compiler(), *STRICT_CPP17, "-fsyntax-only")

    @unittest.skipUnless(shutil.which("clang++"), "clang++ is not on the PATH")
    def test_clang_gives_no_warning(self):
        self.compile("clang++", *STRICT_CPP17, "-fsyntax-only")

    def test_nvcc_gives_no_warning(self):
        self.compile(
            os.environ["GPUMEM_NVCC"], "-std=c++17", "-Werror", "all-warnings", "-x", "cu", "-cuda"
        )

    def test_misuse_does_not_compile(self):
        body = "\n".join(MISUSES)
        source = (
            f"{USER}void misuse(gpumem::Kernel &kernel, gpumem::Buffer<float> &buffer) {{{body}}}"
        )
        command = [*cpp_compiler(), "-std=c++17", *INCLUDES, "-fsyntax-only", "-xc++", "-"]
        settings = os.environ | {"LC_ALL": "C"}
        result = subprocess.run(command, input=source, capture_output=True, text=True, env=settings)
        for complaint in MISUSES.values():
            self.assertRegex(result.stderr, f"error: .*{complaint}")


if __name__ == "__main__":
    unittest.main()
