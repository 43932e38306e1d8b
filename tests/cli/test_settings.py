"""The environment's settings, as people type them. tests/api/settings.cpp has more."""

import json
import os
import unittest

from tool import MIB, RUN_FAILED, ToolTest, run_tool

GIB = 1024 * MIB
TRACE = b"a 1 8\n"


class Settings(ToolTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.scratch)

    def devices(self, **variables):
        return json.loads(self.output_of("info", "--json", **variables))["devices"]

    def assert_refused(self, variable, value, phrase):
        result = run_tool("info", **{variable: value})
        self.assertEqual((result.returncode, result.stdout), (RUN_FAILED, b""))
        self.assertRegex(result.stderr.decode(), f"simulator: {variable}: .*{phrase}")

    def test_the_simulator_is_named_in_any_case(self):
        for word in ("SIM", " sim ", "Sim\r"):
            with self.subTest(word):
                self.assertEqual(len(self.devices(GPUMEM_DRIVER=word)), 1)

    def test_the_simulators_size_has_the_grammar_of_a_limit(self):
        sizes = {"8G": 8 * GIB, " 1.5 gib ": 1536 * MIB, "2GB": 2 * 10**9, "25%": 20 * GIB}
        for text, size in (sizes | {" ": 80 * GIB}).items():
            with self.subTest(text):
                self.assertEqual(self.devices(GPUMEM_SIM_BYTES=text)[0]["total_bytes"], size)
        self.assert_refused("GPUMEM_SIM_BYTES", "8 parsecs", "its unit is unknown")
        self.assert_refused("GPUMEM_SIM_BYTES", "65T", "more than 64 TiB")

    def test_the_simulators_counts_take_spaces_and_words(self):
        self.assertEqual(len(self.devices(GPUMEM_SIM_DEVICES=" 2 ", GPUMEM_SIM_SEED="On")), 2)
        self.assertEqual(self.devices(GPUMEM_SIM_DEVICES="None", GPUMEM_SIM_SEED=" 7\n"), [])
        self.assert_refused("GPUMEM_SIM_DEVICES", "17", "from 0 to 16")
        self.assert_refused("GPUMEM_SIM_SEED", "-1", "not a whole number")

    def test_hidden_calls_are_read_in_any_case_and_a_misspelt_one_is_an_error(self):
        for names in ("cumemcreate", " cuMemAdvise, cuMemCreate,", "cuMemAdvise CUMEMCREATE"):
            with self.subTest(names):
                reason = self.devices(GPUMEM_SIM_HIDE=names)[0]["rescue"]["reason"]
                self.assertIn("cannot map pages", reason)
        self.assertTrue(self.devices(GPUMEM_SIM_HIDE="Off")[0]["rescue"]["available"])
        self.assert_refused("GPUMEM_SIM_HIDE", "cuMemAdvise,cuMemCraete", '"cuMemCraete"')

    def test_a_word_for_off_writes_no_trace(self):
        for word in ("0", "false", " OFF ", "No", "none", " "):
            with self.subTest(word):
                self.replay(TRACE, GPUMEM_TRACE=word)
                self.assertEqual(os.listdir(), [])

    def test_a_word_for_on_writes_a_trace_named_for_its_process(self):
        for word in ("1", "True"):
            with self.subTest(word):
                self.replay(TRACE, GPUMEM_TRACE=word)
                (file,) = self.scratch.iterdir()
                self.assertRegex(file.name, r"^gpumem-\d+\.trace$")
                self.assertEqual(self.replay(file.read_bytes())["peak_live_bytes"], 8)
                file.unlink()

    def test_a_traces_name_keeps_its_case_and_loses_the_spaces_around_it(self):
        for name in (" My Run.trace ", "./0"):
            self.replay(TRACE, GPUMEM_TRACE=name)
        self.assertEqual(sorted(os.listdir()), ["0", "My Run.trace"])

    def test_a_limit_below_one_page_says_so(self):
        for result in (
            run_tool("replay", "-", stdin=TRACE, GPUMEM_LIMIT="16"),
            run_tool("replay", "-", "--limit", "1MiB", stdin=TRACE),
        ):
            self.assert_fails(result, RUN_FAILED, "below one page")

    def test_the_options_are_read_as_settings_are(self):
        result = self.replay(TRACE, "--limit", "None", "--device", " 0 ", GPUMEM_LIMIT="0")
        self.assertEqual(result["peak_live_bytes"], 8)


if __name__ == "__main__":
    unittest.main()
