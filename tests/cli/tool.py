"""Runs the built `gpumem` tool, which Meson names in the environment."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

RUN_FAILED = 1
WRONG_INPUT = 2
MIB = 1 << 20


def run_tool(*arguments, stdin=b"", program="GPUMEM_TOOL", stdout=subprocess.PIPE, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "GPUMEM_LIMIT"}
    return subprocess.run(
        [os.environ[program], *arguments],
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=environment | variables,
    )


class ToolTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def output_of(self, *arguments, **options):
        result = run_tool(*arguments, **options)
        self.assertEqual((result.returncode, result.stderr), (0, b""))
        return result.stdout.decode()

    def replay(self, trace, *arguments, **options):
        return json.loads(
            self.output_of("replay", "-", "--json", *arguments, stdin=trace, **options)
        )

    def assert_fails(self, result, status, *phrases):
        message = result.stderr.decode()
        self.assertEqual(result.returncode, status, message)
        self.assertFalse(result.stdout)
        self.assertTrue(message.startswith("gpumem: "), message)
        # A sanitizer's report also ends the process with status 1.
        self.assertNotIn("Sanitizer", message)
        for phrase in phrases:
            self.assertIn(phrase, message)
