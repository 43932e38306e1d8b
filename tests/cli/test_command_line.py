"""The tool's arguments and `info`, on the simulator."""

import json
import os
import unittest

from tool import MIB, RUN_FAILED, WRONG_INPUT, ToolTest, run_tool

NO_DRIVER = {"GPUMEM_DRIVER": "/nonexistent/libcuda.so.1"}


class Arguments(ToolTest):
    def test_version_and_help_need_no_driver(self):
        version = self.output_of("--version", **NO_DRIVER)
        self.assertEqual(version, f"gpumem {os.environ['GPUMEM_VERSION']}\n")
        for arguments in (["--help"], ["-h"], ["help"], ["replay", "--help"], ["info", "-h"]):
            with self.subTest(arguments):
                self.assertIn("gpumem replay TRACE", self.output_of(*arguments, **NO_DRIVER))

    def test_a_wrong_command_line_names_its_fault_even_with_no_driver(self):
        cases = [
            ([], "missing command"),
            (["rewind"], "unknown command 'rewind'"),
            (["info", "--verify"], "unknown option '--verify'"),
            (["info", "0"], "unexpected argument '0'"),
            (["replay"], "missing trace"),
            (["report", "-", "--output="], "missing output"),
            (["report", "-o", "-"], "missing trace"),
            (["report", "-", "-o"], "-o needs a value"),
            (["report", "-", "--text", "--json"], "choose one of"),
            (["replay", "-", "--html"], "unknown option '--html'"),
            (["--version", "--json"], "unknown option '--json'"),
            (["rescue-helper", "3"], "unexpected argument '3'"),
            (["replay", "one", "two"], "unexpected argument 'two'"),
            (["replay", "-", "--limit"], "--limit needs a value"),
            (["replay", "-", "--limit", "plenty"], "plenty"),
            (["replay", "-", "--limit="], "--limit: "),
            (["replay", "-", "--device", "-1"], "'-1' is not a device"),
            (["replay", "-", "--device=1x"], "'1x' is not a device"),
            (["replay", "-", "--device", "4294967296"], "is not a device"),
        ]
        for arguments, phrase in cases:
            with self.subTest(arguments):
                self.assert_fails(run_tool(*arguments, **NO_DRIVER), WRONG_INPUT, phrase)

    def test_a_name_after_two_dashes_is_a_file(self):
        self.assert_fails(run_tool("replay", "--", "--json"), WRONG_INPUT, "cannot read --json")

    def test_a_wrong_limit_in_the_environment_is_wrong_input(self):
        result = run_tool("replay", "-", stdin=b"a 1 1\n", GPUMEM_LIMIT="plenty")
        self.assert_fails(result, WRONG_INPUT, "GPUMEM_LIMIT", "plenty")

    def test_a_percentage_limit_is_of_the_device(self):
        trace = f"a 1 {400 * MIB}\n".encode()
        small = {"GPUMEM_SIM_BYTES": str(1024 * MIB)}
        self.assertEqual(self.replay(trace, "--limit=50%", **small)["peak_live_bytes"], 400 * MIB)
        result = run_tool("replay", "-", "--limit=25%", stdin=trace, **small)
        self.assert_fails(result, RUN_FAILED, "OUT_OF_DEVICE_MEMORY")

    def test_the_device_option_picks_the_device(self):
        self.assertEqual(
            self.replay(b"a 1 8\n", "--device", "1", GPUMEM_SIM_DEVICES="2")["events"], 1
        )
        result = run_tool("replay", "-", "--device", "1", stdin=b"a 1 8\n", GPUMEM_SIM_DEVICES="1")
        self.assert_fails(result, RUN_FAILED, "GPUMEM_ERROR_NO_DEVICE")

    def test_no_driver_is_a_failed_run(self):
        for arguments in (["info"], ["replay", "-"]):
            with self.subTest(arguments):
                result = run_tool(*arguments, **NO_DRIVER)
                self.assert_fails(result, RUN_FAILED, "/nonexistent", "GPUMEM_ERROR_NO_DRIVER")

    def test_output_that_cannot_be_written_is_a_failed_run(self):
        with open("/dev/full", "wb") as full:
            self.assert_fails(run_tool("info", stdout=full), RUN_FAILED, "standard output")


class Info(ToolTest):
    def test_json_and_text_describe_every_device(self):
        machine = {"GPUMEM_SIM_DEVICES": "2", "GPUMEM_SIM_BYTES": str(1536 * MIB)}
        info = json.loads(self.output_of("info", "--json", **machine))
        text = self.output_of("info", **machine)

        self.assertEqual(info["version"], os.environ["GPUMEM_VERSION"])
        self.assertIn("gpumem_sim", info["driver"]["path"])
        self.assertRegex(info["driver"]["cuda_version"], r"^1\d\.\d$")
        self.assertEqual([device["ordinal"] for device in info["devices"]], [0, 1])
        for device in info["devices"]:
            self.assertEqual(device["total_bytes"], 1536 * MIB)
            self.assertRegex(device["uuid"], r"^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
            self.assertIn(f"device {device['ordinal']}: {device['name']}\n", text)
            self.assertIn(device["uuid"], text)
        self.assertIn("1.50 GiB", text)

    def device_and_text(self, **variables):
        (device,) = json.loads(self.output_of("info", "--json", **variables))["devices"]
        return device, self.output_of("info", **variables)

    def test_it_shows_the_free_memory_the_compute_mode_and_that_a_rescue_is_available(self):
        trace = self.scratch / "run.trace"
        device, text = self.device_and_text(
            GPUMEM_SIM_BYTES="2GiB", GPUMEM_RESCUE_HEADROOM="1GiB", GPUMEM_TRACE=str(trace)
        )
        self.assertEqual((device["free_bytes"], device["compute_mode"]), (2048 * MIB, "default"))
        self.assertEqual(device["rescue"], {"available": True, "reason": None})
        self.assertRegex(text, r"free memory +2.00 GiB\n +compute mode +default\n")
        self.assertRegex(text, r"rescue +available\n")
        self.assertFalse(trace.exists())

    def test_it_says_why_a_rescue_is_unavailable(self):
        device, text = self.device_and_text(GPUMEM_POOL="slabs")
        self.assertFalse(device["rescue"]["available"])
        self.assertIn("slabs", device["rescue"]["reason"])
        self.assertIn(f"unavailable: {device['rescue']['reason']}\n", text)

    def test_a_device_that_takes_no_context_is_still_listed(self):
        device, text = self.device_and_text(GPUMEM_SIM_BYTES="1KiB")
        self.assertEqual((device["total_bytes"], device["free_bytes"]), (1024, None))
        self.assertIn("no context can be made", device["rescue"]["reason"])
        self.assertRegex(text, r"free memory +unknown\n")

    def test_json_escapes_an_awkward_path(self):
        simulator = json.loads(self.output_of("info", "--json"))["driver"]["path"]
        link = self.scratch / 'a "b"\\\té.so'
        link.symlink_to(simulator)
        info = json.loads(self.output_of("info", "--json", GPUMEM_DRIVER=str(link)))
        self.assertEqual(info["driver"]["path"], str(link))


if __name__ == "__main__":
    unittest.main()
