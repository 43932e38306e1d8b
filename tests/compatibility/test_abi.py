"""This build keeps the ABI of every release, and the comparison gives the right verdicts."""

import os
import shutil
import sys
import unittest

import abi
import releases

FIRST = releases.FOLDER / "1.0"


class ThisBuild(unittest.TestCase):
    def test_it_keeps_the_abi_of_every_release(self):
        for name in releases.LIBRARIES:
            description = abi.describe(releases.built_interface(name))
            for release in releases.recorded():
                with self.subTest(release=release.name, library=name):
                    breaks = abi.find_breaks((release / f"{name}.abi").read_text(), description)
                    self.assertFalse(breaks, "\n".join(["", *breaks]))

    def test_a_baseline_has_the_type_of_every_function(self):
        for release in releases.recorded():
            for name in releases.LIBRARIES:
                baseline = (release / f"{name}.abi").read_text()
                header = abi.read_header(release / "include" / f"{name}.h")
                count = len(abi.PROTOTYPE.findall(header))
                self.assertGreater(count, 0)
                self.assertEqual(baseline.count("<elf-symbol "), count)
                self.assertEqual(baseline.count("<function-decl "), count)


class Verdicts(unittest.TestCase):
    """Each case edits the header of 1.0, and compares the result with that release."""

    def setUp(self):
        self.header = abi.read_header(FIRST / "include" / "gpumem.h")
        self.nodes = {name: "GPUMEM_1.0" for _, name in abi.PROTOTYPE.findall(self.header)}

    def edited(self, edits):
        header = self.header
        for old, new in edits.items():
            self.assertEqual(header.count(old), 1, old)
            header = header.replace(old, new)
        return header

    def verdict(self, edits, nodes=None, soname="libgpumem.so.1"):
        interface = abi.Interface(self.edited(edits), soname, nodes or self.nodes)
        breaks = abi.find_breaks((FIRST / "gpumem.abi").read_text(), abi.describe(interface))
        return "\n".join(breaks)

    def test_additions_pass(self):
        additions = {
            "} gpumem_buffer_options_t;": "uint64_t added; } gpumem_buffer_options_t;",
            "} gpumem_block_info_t;": "uint32_t added[2]; } gpumem_block_info_t;",
            "GPUMEM_SUCCESS = 0,": "GPUMEM_SUCCESS = 0, GPUMEM_ERROR_ADDED = 99,",
            "GPUMEM_VERSION_MINOR 0": "GPUMEM_VERSION_MINOR 1",
            "gpumem_version(void);": "gpumem_version(void);\nint32_t gpumem_added(int32_t count);",
        }
        nodes = self.nodes | {"gpumem_added": "GPUMEM_1.1"}
        self.assertEqual(self.verdict(additions, nodes=nodes), "")
        self.assertEqual(abi.find_changed_constants(self.header, self.edited(additions)), [])

    def test_a_new_function_in_a_released_node_fails(self):
        addition = {"gpumem_version(void);": "gpumem_version(void);\nint32_t gpumem_added(void);"}
        nodes = self.nodes | {"gpumem_added": "GPUMEM_1.0"}
        self.assertIn("gpumem_added is new", self.verdict(addition, nodes=nodes))

    def test_a_function_that_is_removed_or_moved_to_another_node_fails(self):
        moved = self.nodes | {"gpumem_heap_reset": "GPUMEM_1.1"}
        self.assertIn("gpumem_heap_reset", self.verdict({}, nodes=moved))
        del self.nodes["gpumem_heap_reset"]
        self.assertIn("gpumem_heap_reset", self.verdict({}))

    def test_another_soname_fails(self):
        self.assertIn("libgpumem.so.2", self.verdict({}, soname="libgpumem.so.2"))

    def test_a_changed_function_fails(self):
        for old, new, culprit in [
            ("set_threads(uint32_t count)", "set_threads(uint64_t count)", "set_threads"),
            ("set_threads(uint32_t count)", "set_threads(int32_t count)", "set_threads"),
            ("set_threads(uint32_t count)", "set_threads(uint32_t a, uint32_t b)", "set_threads"),
            ("heap_free(gpumem_heap_t heap)", "heap_free(gpumem_graph_t heap)", "heap_free"),
            ("uint32_t gpumem_version(", "uint64_t gpumem_version(", "gpumem_version"),
            ("uint32_t kind, uint64_t size);", "uint64_t size);", "pressure_callback"),
        ]:
            with self.subTest(new):
                self.assertIn(culprit, self.verdict({old: new}))

    def test_a_changed_field_fails_even_in_a_struct_that_also_grows(self):
        growth = {"} gpumem_pool_stats_t;": "uint64_t added; } gpumem_pool_stats_t;"}
        for edits in [
            {"uint64_t live_blocks;": "uint64_t inserted; uint64_t live_blocks;"},
            {"uint64_t live_blocks;": "", "uint64_t failed_allocations;": ""},
            {"uint64_t live_blocks;": "double live_blocks;"},
            {"uint64_t live_blocks;": "uint64_t renamed;"},
            {"live_blocks;": "remapped_bytes ;", "remapped_bytes;": "live_blocks;"},
        ]:
            with self.subTest(edits):
                self.assertIn("live_blocks", self.verdict(growth | edits))

    def test_a_struct_of_fixed_layout_cannot_grow(self):
        for name in ["gpumem_argument", "gpumem_copy", "gpumem_place", "gpumem_rescue_item"]:
            with self.subTest(name):
                self.assertIn(name, self.verdict({f"}} {name}_t;": f"size_t added; }} {name}_t;"}))

    def test_growth_by_half_a_word_fails(self):
        growth = {"} gpumem_event_options_t;": "uint32_t added; } gpumem_event_options_t;"}
        self.assertIn("not a multiple of 8", self.verdict(growth))

    def test_a_changed_or_removed_constant_fails(self):
        edits = {"TIMEOUT = 13": "TIMEOUT = 99", "GPUMEM_ERROR_IO = 20,": "", "0xFFFFFFFF": "0x"}
        self.assertEqual(
            abi.find_changed_constants(self.header, self.edited(edits)),
            [
                "GPUMEM_WAIT_FOREVER was -1, and is 4294967295",
                "GPUMEM_ERROR_TIMEOUT was 13, and is 99",
                "GPUMEM_ERROR_IO was 20, and is gone",
            ],
        )


if __name__ == "__main__":
    if not (shutil.which("abidw") and shutil.which("abidiff")):
        if os.environ.get("GPUMEM_REQUIRE_ABIGAIL"):
            sys.exit("GPUMEM_REQUIRE_ABIGAIL is set, and the PATH has no abidw and abidiff")
        print("skipped: the PATH has no abidw and abidiff (package abigail-tools)")
        sys.exit(77)
    unittest.main()
