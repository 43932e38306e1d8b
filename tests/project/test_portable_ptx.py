"""The build's PTX claims no more than a CUDA 12.0 driver knows, and the claim is checked."""

import os
import subprocess
import sys
import unittest

from project import ROOT, ProjectTest


class PortablePtx(ProjectTest):
    def compile(self, body):
        source = self.scratch / "kernel.cu"
        source.write_text(f"__global__ void kernel(unsigned *out) {{ {body} }}\n")
        script = ROOT / "kernels" / "portable_ptx.py"
        command = [sys.executable, script, "kernel.ptx", os.environ["GPUMEM_NVCC"], source]
        return subprocess.run(command, cwd=self.scratch, capture_output=True, text=True)

    def test_the_version_is_that_of_cuda_12_0(self):
        result = self.compile("*out = threadIdx.x;")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn(".version 8.0\n.target sm_75\n", (self.scratch / "kernel.ptx").read_text())

    def test_code_that_needs_a_newer_version_stops_the_build(self):
        result = self.compile('asm volatile("st.mmio.relaxed.sys.u32 [%0], 1;" :: "l"(out));')
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("needs more than PTX 8.0", result.stderr)
        self.assertRegex(result.stderr, r"requires PTX ISA \.version 8\.2")


if __name__ == "__main__":
    unittest.main()
