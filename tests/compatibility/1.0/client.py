"""A Python program of release 1.0. Usage: client.py MODULE"""

import pickle
import sys
import tempfile
import threading
import unittest
from pathlib import Path

import gpumem

try:
    import numpy as np
except ImportError:
    print("skipped: this Python has no NumPy")
    sys.exit(77)

MODULE = Path(sys.argv.pop(1))
MIB = 1 << 20

# Each exception's status, and the classes by which a program may catch it.
EXCEPTIONS = {
    "InvalidArgument": (1, ValueError),
    "InvalidHandle": (2, ValueError),
    "OutOfMemory": (3, MemoryError),
    "OutOfHostMemory": (4, gpumem.OutOfMemory),
    "Unsupported": (5,),
    "NoDriver": (6, gpumem.Unavailable),
    "UnusableDriver": (7, gpumem.Unavailable),
    "NoDevice": (8, gpumem.Unavailable),
    "Forked": (9, gpumem.FatalError),
    "Exiting": (10, gpumem.FatalError),
    "ContextLost": (11, gpumem.FatalError),
    "DeviceFault": (12, gpumem.FatalError),
    "Timeout": (13, TimeoutError),
    "OutOfRange": (14, ValueError, OverflowError),
    "SizeMismatch": (15, ValueError),
    "ReadOnly": (16, ValueError),
    "InvalidState": (17,),
    "InvalidModule": (18,),
    "NotFound": (19, LookupError),
    "FileError": (20, OSError),
    "DriverError": (21,),
    "InternalError": (22,),
    "VersionMismatch": (23,),
    "HelperFailed": (24,),
    "OutOfBoundsWrite": (25,),
}


class Client(unittest.TestCase):
    def setUp(self):
        self.context = gpumem.Context(device=0)
        self.stream = self.context.stream(priority=0, blocking=False, label="compute")
        self.values = self.context.from_host(np.arange(6, dtype="uint32"), label="values")

    def tearDown(self):
        self.context.close()
        self.stream.close(wait=False)
        self.values.close()

    def assert_holds(self, buffer, expected):
        self.assertEqual(buffer.to_numpy().tolist(), expected)

    def assert_has(self, thing, **expected):
        self.assertEqual({name: getattr(thing, name) for name in expected}, expected)


class Healthy(Client):
    def test_exceptions(self):
        for name, (status, *bases) in EXCEPTIONS.items():
            kind = getattr(gpumem, name)
            self.assertEqual(kind.status, status)
            self.assertTrue(all(issubclass(kind, base) for base in [gpumem.Error, *bases]), name)
        self.assertTrue(issubclass(gpumem.FinalizerWarning, RuntimeWarning))
        with self.assertRaises(gpumem.InvalidArgument) as raised:
            gpumem.parse_size("much")
        self.assert_has(pickle.loads(pickle.dumps(raised.exception)), status=1, asynchronous=False)
        self.assertEqual(gpumem.take_deferred_errors(), [])

    def test_the_process_and_its_devices(self):
        self.assertRegex(gpumem.__version__, r"^1\.\d+\.\d+")
        self.assertEqual(gpumem.parse_size("1.5GiB"), 1536 * MIB)
        self.assertTrue(Path(gpumem.include_folder(), "gpumem.h").is_file())
        driver, device = gpumem.driver_info(), gpumem.device_info(device=0)
        self.assertIsInstance(driver, gpumem.DriverInfo)
        self.assertIsInstance(device, gpumem.DeviceInfo)
        self.assertTrue(driver.version >= (12, 0) and driver.path)
        self.assertTrue(device.name and device.multiprocessors and len(device.uuid.bytes) == 16)
        self.assertGreaterEqual(device.compute_capability, (7, 0))
        self.assertLessEqual(self.context.device_memory()[0], device.total_bytes)
        self.assertEqual(gpumem.device_attribute(0, 10), 32)
        self.assertRaises(gpumem.NoDevice, gpumem.device_info, gpumem.device_count())
        self.context.make_current()
        self.context.check()
        self.assertIsNone(gpumem.fault(device=0))

    def test_limits_and_statistics(self):
        with gpumem.Context(limit="64MiB", shared=False, slabs=False, rescue_headroom=0) as small:
            cache = small.empty(40 * MIB, label="cache")
            (block,) = small.snapshot(kind="device")
            self.assertIsInstance(block, gpumem.BlockInfo)
            self.assert_has(block, address=cache.address(), size=40 * MIB, label="cache")
            self.assertRaises(gpumem.OutOfMemory, small.empty, 40 * MIB)
            stats = small.stats(kind="device")
            self.assertIsInstance(stats, gpumem.PoolStats)
            self.assert_has(stats, live_blocks=1, live_bytes=40 * MIB, limit_bytes=64 * MIB)
            small.set_pressure_callback(lambda _kind, _size: cache.close())
            small.empty(40 * MIB).close()
            self.assertTrue(cache.closed)
            small.wait(timeout=60)
            small.trim(keep=0)
            small.reset_peaks()
            small.set_limit(None)
            self.assert_has(small.stats(), reserved_bytes=0, peak_live_bytes=0, limit_bytes=None)

    def test_buffers_and_views(self):
        grid = self.values.reshape(2, 3)
        self.assertIsInstance(grid, gpumem.Buffer)
        self.assertIsInstance(grid.dtype, gpumem.DType)
        self.assert_has(grid, shape=(2, 3), dtype="uint32", ndim=2, size=6, nbytes=24, device=0)
        self.assert_has(self.values, kind="device", ownership="pool", label="values")
        grid[1].fill(7, stream=self.stream)
        grid[0, 1:] = np.array([8, 9], "uint32")
        self.assert_holds(self.values, [0, 8, 9, 7, 7, 7])
        self.assertEqual(self.values[1:2].view("uint8").to_bytes(), b"\x08\0\0\0")
        self.assertRaises(IndexError, lambda: grid[:, 1])
        self.assertRaises(gpumem.SizeMismatch, self.values.copy_from, self.values[1:].copy())

        growing = self.context.zeros(2, "int16", alignment=4096, max_bytes=MIB, stream=self.stream)
        address = growing.address()
        growing.resize(1000, stream=self.stream)
        self.assertEqual((len(growing), growing.address(), address % 4096), (1000, address, 0))
        growing.close()
        self.assertRaises(gpumem.InvalidHandle, growing.to_numpy)

    def test_copies(self):
        gpumem.set_copy_threads(2)
        pinned = self.values.copy(kind="pinned", stream=self.stream)
        pinned.as_numpy()[0] = 10
        self.assertEqual(pinned.as_memoryview()[0], 10)
        managed = self.context.empty(6, "uint32", kind="managed")
        managed.copy_from(pinned, stream=self.stream)
        managed[5:].write(np.array([50], "uint32"), stream=self.stream)
        managed.wait(timeout=60)
        out = np.zeros(6, "uint32")
        managed.read_into(out)
        self.assertEqual(out.tolist(), [10, 1, 2, 3, 4, 50])

        gpumem.copy_pitched(
            out, self.values, width=4, height=2, source_offset=4, source_row_pitch=12
        )
        self.assertEqual(out[:2].tolist(), [1, 4])
        pairs = [(self.values[:1], out[5:]), (self.values[1:2], pinned[:1])]
        gpumem.copy_batch(pairs, stream=self.stream)
        self.assert_holds(self.values, [50, 10, 2, 3, 4, 5])

    def test_streams_and_events(self):
        start, end = self.context.event(timing=True), self.context.event(timing=True)
        self.assertIsInstance(start, gpumem.Event)
        self.assertIsInstance(self.stream, gpumem.Stream)
        heard = []
        with self.context.borrow_stream(self.stream.raw) as borrowed:
            start.record(borrowed)
        default = self.context.default_stream()
        default.wait_event(start)
        end.record(stream=default)
        default.add_callback(heard.append)
        default.wait(timeout=60)
        end.wait()
        with self.context.borrow_event(end.raw) as event:
            self.assertTrue(event.done())
        self.assertEqual(heard, [None])
        self.assertGreaterEqual(end.seconds_since(start), 0)

    def test_foreign_memory(self):
        context, released = self.context, []
        with self.values.use(self.stream, write=False) as address:
            self.assertEqual(address, self.values.address())
        with context.borrow(address + 8, 2, "uint32", read_only=True, stream=self.stream) as part:
            self.assert_holds(part, [2, 3])
            self.assert_has(part, ownership="borrowed", read_only=True)
            self.assertRaises(gpumem.ReadOnly, part.fill, 0)
        context.adopt(address, 6, "uint32", release=released.append).close()
        self.assertEqual(released, [None])
        self.assert_holds(context.attach(self.values[:2].copy().detach(), 2, "uint32"), [0, 1])
        self.assert_holds(context.from_dlpack(self.values)[4:], [4, 5])
        self.assert_holds(context.from_cuda_array(self.values)[:1], [0])
        self.assertEqual(self.values.__dlpack_device__(), (2, 0))
        self.assertEqual(self.values.__cuda_array_interface__["data"], (address, False))

        host = np.zeros(MIB, "uint32")
        with context.register(host) as registered:
            registered[:6].copy_from(self.values)
        self.assertEqual(host[:7].tolist(), [0, 1, 2, 3, 4, 5, 0])
        context.wait()

    def test_pointers(self):
        address = self.context.alloc_pointer(1000, stream=self.stream)
        gpumem.note_pointer_use(address, 0)
        with self.context.private_pool() as pool:
            self.assertIsInstance(pool, gpumem.PrivatePool)
            with self.context.foreign_capture():
                private = pool.alloc_pointer(1000, stream=self.stream)
            self.assertNotIn(private, (0, address))
            gpumem.free_pointer(private)
        gpumem.free_pointer(address)
        self.assertRaises(gpumem.NotFound, gpumem.note_pointer_use, address, 0)
        self.context.forget_stream(0)

    def test_kernels_and_graphs(self):
        module = self.context.load_module(MODULE.read_bytes())
        scale, out = module.kernel("scale"), self.context.zeros(6, "uint32")
        bias = module.variable("bias", "uint32", kernels_write=False)
        self.assertIsInstance(module, gpumem.Module)
        self.assertIsInstance(scale, gpumem.Kernel)
        self.assertIn(scale.parameter_sizes, [(8, 8, 4, 4), None])
        self.assertRaises(gpumem.NotFound, module.kernel, "missing")
        arguments = [out, gpumem.reads(self.values), np.uint32(3), np.uint32(6)]
        scale(*arguments, gpumem.indirect(bias, write=False), grid=2, block=(4, 1, 1))
        self.assert_holds(out, [0, 3, 6, 9, 12, 15])

        with self.stream.capture() as graph:
            scale.launch(*arguments, block=8, shared_bytes=0, stream=self.stream)
        self.assertIsInstance(graph, gpumem.Graph)
        bias.fill(100)
        graph.launch(self.stream)
        self.assert_holds(out, [100, 103, 106, 109, 112, 115])

    def test_heaps(self):
        module, blocks = self.context.load_module(MODULE), self.context.zeros(3, "uint64")
        with self.context.heap("1MiB", stream=self.stream, label="heap") as heap:
            self.assertIsInstance(heap, gpumem.Heap)
            module.kernel("make_blocks")(heap, blocks, np.uint32(3), block=32)
            self.assertIsInstance(heap.stats(), gpumem.HeapStats)
            self.assert_has(heap.stats(), capacity_bytes=MIB, live_bytes=114, failed_requests=0)
            packed, offsets = heap.gather(blocks, kind="pinned", allow_null=False)
            self.assertEqual(packed.to_bytes(), b"\0" + b"\1" * 38 + b"\2" * 75)
            self.assert_holds(offsets, [0, 1, 39, 114])

            _, second, third = blocks.to_numpy().tolist()
            out = bytearray(2)
            heap.read_block(third, out)
            self.assertEqual((out, len(heap.view_block(second))), (b"\2\2", 38))
            heap.release_block(second)
            module.kernel("free_blocks")(heap.buffer(), blocks, np.uint32(3), block=32)
            self.assert_has(heap.stats(), live_bytes=0, peak_live_bytes=114, invalid_frees=1)
            heap.reset(stream=self.stream)
            self.assert_has(heap.stats(), peak_live_bytes=0, failed_bytes=0, invalid_frees=0)


@unittest.skipUnless(gpumem.sim.is_active(), "it needs the simulator's controls")
class Simulated(Client):
    def tearDown(self):
        gpumem.set_fault_callback(None)
        for owner in (self.values, self.stream, self.context):
            self.assertRaises(gpumem.DeviceFault, owner.close)
            self.assertTrue(owner.closed)

    def test_a_fault_is_reported_and_the_data_is_rescued(self):
        self.assertEqual(gpumem.sim.counts(self.context).contexts, 1)
        self.assertGreater(gpumem.sim.call_count(), 0)
        heard = threading.Event()
        gpumem.set_fault_callback(lambda device, error: error.status == 12 and heard.set())
        gpumem.sim.inject_fault(self.context)
        self.assertRaises(gpumem.DeviceFault, self.values.to_numpy)
        self.assertRaises(gpumem.FatalError, self.context.check)
        self.assert_has(gpumem.fault(), status=12, driver_code=700)
        self.assertTrue(heard.wait(60))

        clean, out = gpumem.RescueState.CLEAN, np.zeros(6, "uint32")
        self.assertEqual(self.values.rescue().tolist(), [0, 1, 2, 3, 4, 5])
        self.assertIs(self.values.rescue_with_state()[1], clean)
        self.assertIs(self.values.rescue_into(out), clean)
        with tempfile.TemporaryDirectory() as folder:
            first, second = Path(folder, "first"), Path(folder, "second")
            self.assertIs(self.values.rescue_to_file(first), clean)
            self.assertEqual(gpumem.rescue_batch([(second, self.values)], timeout=60), [clean])
            self.assertEqual([first.read_bytes(), second.read_bytes()], [out.tobytes()] * 2)


if __name__ == "__main__":
    unittest.main()
