"""CuPy's RawKernel allocates from a heap of the Python package. This needs a GPU."""

import sys
import unittest

from project import HEAP_USER, ROOT

import gpumem

try:
    import cupy
except ModuleNotFoundError:
    print("skipped: CuPy is not installed")
    sys.exit(77)

THREADS = 1 << 16


class CupyHeap(unittest.TestCase):
    def kept(self, resource):
        self.addCleanup(resource.close)
        return resource

    def setUp(self):
        self.cupy_stream = cupy.cuda.Stream(non_blocking=True)
        context = self.kept(gpumem.Context())
        self.stream = self.kept(context.borrow_stream(self.cupy_stream.ptr))
        self.heap = self.kept(context.heap(THREADS * 256))
        self.blocks = self.kept(context.empty(THREADS, "uint64"))

    def launch(self, name):
        options = ("-std=c++17", f"-I{ROOT / 'kernels'}")
        kernel = cupy.RawKernel(HEAP_USER.read_text(), name, options)
        with (
            self.cupy_stream,
            self.heap.buffer() as memory,
            memory.use(self.stream) as heap,
            self.blocks.use(self.stream) as blocks,
        ):
            kernel((THREADS // 256,), (256,), (cupy.uint64(heap), cupy.uint64(blocks)))

    def figures(self):
        stats = self.heap.stats()
        return stats.live_bytes, stats.failed_requests, stats.invalid_frees

    def test_one_kernel_allocates_the_host_gathers_and_another_kernel_frees(self):
        expected = b"".join(bytes(range(index % 100 + 1)) for index in range(THREADS))
        self.launch("count_up")
        self.assertEqual(self.figures(), (len(expected), 0, 0))

        packed, _offsets = map(self.kept, self.heap.gather(self.blocks))
        self.assertTrue(packed.to_bytes() == expected)

        self.launch("give_back")
        self.assertEqual(self.figures(), (0, 0, 0))


if __name__ == "__main__":
    unittest.main()
