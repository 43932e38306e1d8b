"""What a replay does and reports. It runs on the simulator and on a GPU."""

import gzip
import json
import unittest
from pathlib import Path

from tool import MIB, RUN_FAILED, ToolTest, run_tool

SAMPLE = Path(__file__).resolve().parent.parent / "data" / "gpt2-train.trace.gz"


def figures_of(trace):
    """Worked out apart from the tool and the pool."""
    sizes, live, peak = {}, 0, 0
    lines = trace.splitlines()
    for operation, name, *size in map(bytes.split, lines):
        if operation == b"a":
            sizes[name] = int(size[0])
            live += sizes[name]
            peak = max(peak, live)
        else:
            live -= sizes.pop(name)
    return {
        "events": len(lines),
        "peak_live_bytes": peak,
        "final_live_bytes": live,
        "final_live_blocks": len(sizes),
    }


class Replay(ToolTest):
    def assert_figures(self, result, trace):
        expected = figures_of(trace)
        self.assertEqual({name: result[name] for name in expected}, expected)
        self.assertGreaterEqual(result["peak_reserved_bytes"], result["peak_live_bytes"])

    def test_a_real_trace_verifies_and_gives_its_peak(self):
        result = json.loads(self.output_of("replay", SAMPLE, "--json", "--verify"))
        self.assert_figures(result, gzip.decompress(SAMPLE.read_bytes()))
        self.assertIs(result["verified"], True)
        self.assertIsInstance(result["seconds"], float)

    def test_blocks_too_small_for_two_whole_marks_verify(self):
        lines = [f"a {size} {size}\n" for size in range(34)]
        lines += [f"f {size}\n" for size in range(0, 34, 2)]
        trace = "".join(lines).encode()
        self.assert_figures(self.replay(trace, "--verify"), trace)

    def test_the_text_report_gives_sizes_with_units(self):
        text = self.output_of("replay", "-", stdin=f"a 1 {3 * MIB}\na 2 0\nf 1\n".encode())
        self.assertRegex(text, r"(?m)^events +3 in ")
        self.assertRegex(text, r"(?m)^peak live +3\.00 MiB$")
        self.assertRegex(text, r"(?m)^left live +0 B in ")
        self.assertNotIn("verified", text)


class Limits(ToolTest):
    def test_freed_memory_is_reused_within_the_limit(self):
        trace = f"a 1 {200 * MIB}\nf 1\n".encode() * 20
        result = self.replay(trace, "--limit", "256MiB")
        self.assertEqual(result["peak_live_bytes"], 200 * MIB)
        self.assertLessEqual(result["peak_reserved_bytes"], 256 * MIB)

    def test_out_of_memory_names_the_line(self):
        trace = f"# two blocks\na 1 {200 * MIB}\n\na 2 {200 * MIB}\n".encode()
        for result in (
            run_tool("replay", "-", "--json", "--limit", "256 MiB", stdin=trace),
            run_tool("replay", "-", "--json", stdin=trace, GPUMEM_LIMIT="256MiB"),
        ):
            self.assert_fails(result, RUN_FAILED, "line 4: ", "GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY")

    def test_the_option_overrides_the_environment(self):
        trace = f"a 1 {200 * MIB}\n".encode()
        self.assertEqual(self.replay(trace, "--limit=1GiB", GPUMEM_LIMIT="1MiB")["events"], 1)

    def test_a_limit_of_zero_is_meant(self):
        result = run_tool("replay", "-", "--limit", "0", stdin=b"a 1 1\n")
        self.assert_fails(result, RUN_FAILED, "line 1: ", "GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY")

    def test_the_largest_size_fails_cleanly(self):
        result = run_tool("replay", "-", stdin=b"a 1 18446744073709551615\n")
        self.assert_fails(result, RUN_FAILED, "line 1: ")


class VerifyOverABrokenAllocator(ToolTest):
    def verify(self, trace, stride):
        return run_tool(
            *("replay", "-", "--verify"),
            stdin=trace,
            program="GPUMEM_OVERLAPPING_TOOL",
            OVERLAP_STRIDE=str(stride),
        )

    def test_blocks_that_only_touch_pass(self):
        result = self.verify(b"a 1 100\na 2 100\nf 1\n", stride=100)
        self.assertEqual((result.returncode, result.stderr), (0, b""))

    def test_an_overlap_of_one_byte_is_found_at_the_free(self):
        result = self.verify(b"a 1 100\na 2 100\nf 1\n", stride=99)
        phrase = "line 3: the mark at the end of id 1 (100 bytes, allocated on line 1)"
        self.assert_fails(result, RUN_FAILED, phrase)

    def test_one_byte_blocks_at_one_address_are_found(self):
        result = self.verify(b"a 1 1\na 2 1\nf 1\n", stride=0)
        self.assert_fails(result, RUN_FAILED, "line 3: the mark at the start of id 1")

    def test_a_block_that_is_never_freed_is_checked_too(self):
        result = self.verify(b"a 1 64\na 2 64\nf 2\n", stride=0)
        self.assert_fails(result, RUN_FAILED, "line 1: the mark at the start of id 1")


if __name__ == "__main__":
    unittest.main()
