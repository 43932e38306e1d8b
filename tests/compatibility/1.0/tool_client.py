"""Uses the `gpumem` tool as a script of release 1.0 does, on a trace that this release recorded.

Usage: tool_client.py TOOL
"""

import gzip
import json
import os
import re
import subprocess
import sys
import unittest
from html import unescape
from pathlib import Path

TOOL = sys.argv.pop(1)
TRACE = Path(__file__).with_name("fault.trace")
MIB = 1 << 20
PEAK = 1024 + 6 * MIB + 1000 + 3 * MIB


def run(*arguments, status=0, stdin=b"", **variables):
    command = [TOOL, *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | variables)
    if result.returncode != status or (status != 0 and result.stdout):
        raise AssertionError(result)
    return result.stdout.decode()


class Tool(unittest.TestCase):
    def assert_has(self, figures, **expected):
        self.assertEqual({name: figures[name] for name in expected}, expected)

    def test_replay_gives_the_recorded_figures(self):
        for source, stdin in [(TRACE, b""), ("-", gzip.compress(TRACE.read_bytes()))]:
            options = ["--json", "--verify", "--limit", "64MiB", "--device", "0"]
            figures = json.loads(run("replay", source, *options, stdin=stdin))
            self.assert_has(figures, events=17, peak_live_bytes=PEAK, verified=True)
            self.assert_has(figures, final_live_bytes=6 * MIB, final_live_blocks=1)
            self.assertTrue(PEAK <= figures["peak_reserved_bytes"] <= 64 * MIB)
            self.assertIsInstance(figures["seconds"], float)

    def test_replay_reads_a_plain_trace(self):
        plain = b"# a comment\na 0 4096\na 1 100\nf 0\n"
        figures = json.loads(run("replay", "-", "--json", stdin=plain))
        self.assert_has(figures, events=3, peak_live_bytes=4196, final_live_bytes=100)

    def test_the_report_has_the_recorded_figures(self):
        # The page's markup may change, so this asks only that a name has its bytes in its row.
        page = unescape(run("report", TRACE, "-o", "-"))
        rows = re.split(r"<tr\b", page.replace(",", ""))[1:]
        for name, size in {
            "weights": 6 * MIB,
            "activations": 3 * MIB,
            'a "b" #\\': 1000,
            "compute": 9 * MIB,
            "copies": 1000,
            "default stream": 1024,
        }.items():
            found = [row for row in rows if name in row and re.search(rf"\b{size} bytes", row)]
            self.assertTrue(found, name)
        self.assertIn(str(PEAK), page.replace(",", ""))
        self.assertIn("CUDA_ERROR_ILLEGAL_ADDRESS", page)
        self.assertIn("write_to", page)

    def test_info_describes_the_devices(self):
        info = json.loads(run("info", "--json", GPUMEM_SIM_DEVICES="2", GPUMEM_SIM_BYTES="1GiB"))
        self.assertIn(info["version"], run("--version"))
        self.assertRegex(info["version"], r"^1\.\d+\.\d+$")
        self.assertRegex(info["driver"]["cuda_version"], r"^\d+\.\d+$")
        self.assertTrue(Path(info["driver"]["path"]).is_file())
        self.assertEqual(len(info["devices"]), 2)
        device = info["devices"][1]
        self.assert_has(device, ordinal=1, total_bytes=1024 * MIB)
        kinds = {name: type(value) for name, value in device.items()}
        self.assert_has(kinds, name=str, compute_capability=str, multiprocessors=int, uuid=str)

    def test_exit_statuses_tell_a_failed_run_from_wrong_input(self):
        run("replay", TRACE, "--limit", "4MiB", status=1)
        run("replay", TRACE, GPUMEM_LIMIT="4 mb", status=1)
        run("info", GPUMEM_DRIVER="/nonexistent", status=1)
        run("replay", TRACE, GPUMEM_LIMIT="much", status=2)
        run("replay", "-", stdin=b"f 1\n", status=2)
        run("replay", status=2)

    def test_the_pool_s_variables_leave_the_figures_alone(self):
        for name, value in {
            "GPUMEM_COPY_THREADS": "1",
            "GPUMEM_DEBUG": "1",
            "GPUMEM_POOL": "slabs",
            "GPUMEM_RESCUE_HEADROOM": "64MiB",
            "GPUMEM_SIM_HIDE": "cuMemCreate",
            "GPUMEM_SIM_SEED": "7",
        }.items():
            figures = json.loads(run("replay", TRACE, "--json", "--verify", **{name: value}))
            self.assert_has(figures, peak_live_bytes=PEAK)


if __name__ == "__main__":
    unittest.main()
