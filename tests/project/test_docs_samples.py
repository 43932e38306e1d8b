"""Each `text` block of the manual is what a real program prints or reads.

A block after `<!-- printed by docs/examples/NAME.c [with VARIABLE=VALUE] -->` is part of that
example's output on the simulator. In it, `...` stands for any part of a line, and lines may be
broken anywhere. The tool's blocks are known by their first words.
"""

import json
import os
import re
import subprocess
import unittest

from manual import all_blocks, build_folder, introspect
from project import ProjectTest

TOOL = build_folder() / "src" / "cli" / "gpumem"


def is_part_of(sample, output):
    parts = [r"\s+".join(map(re.escape, part.split())) for part in sample.split("...")]
    return bool(sample.strip()) and re.search(r"\s*.*\s*".join(parts), output) is not None


class Samples(ProjectTest):
    def run_tool(self, *arguments):
        settings = os.environ | {"GPUMEM_DRIVER": "sim"}
        return subprocess.run(
            [TOOL, *arguments], capture_output=True, text=True, cwd=self.scratch, env=settings
        )

    def check_example_output(self, block, name, setting):
        (test,) = [test for test in introspect("tests") if test["name"] == f"example {name} (sim)"]
        output = self.output_of("env", "--chdir", build_folder(), *setting.split(), *test["cmd"])
        self.assertTrue(is_part_of(block.body, output), f"the example printed:\n{output}")

    def check_usage(self, block):
        usage = self.run_tool("--help").stdout
        for line in block.body.splitlines():
            self.assertIn(line, usage)

    def check_trace(self, block):
        (self.scratch / "sample.trace").write_text(block.body)
        result = self.run_tool("replay", "sample.trace", "--json")
        self.assertEqual(result.stderr, "")
        events = re.findall(r"(?m)^[af] ", block.body)
        self.assertEqual(json.loads(result.stdout)["events"], len(events))

    def check_refusal(self, block, file, second, block_id, first):
        lines = ["\n"] * int(second)
        lines[int(first) - 1] = lines[-1] = f"a {block_id} 256\n"
        (self.scratch / file).write_text("".join(lines))
        self.assertEqual(self.run_tool("replay", file).stderr, block.body)

    def check(self, block):
        if found := re.fullmatch(r"printed by docs/examples/(\w+)\.c(?: with (.*))?", block.marker):
            self.check_example_output(block, *found.groups(""))
        elif block.body.startswith("gpumem info"):
            self.check_usage(block)
        elif re.match(r"(#.*\n)*(gpumem-trace|a) \d", block.body):
            self.check_trace(block)
        elif found := re.match(r"gpumem: ([\w.]+): line (\d+): id (\d+) .* (\d+)", block.body):
            self.check_refusal(block, *found.groups())
        else:
            self.fail("nothing says what prints or reads this text")

    def test_each_sample_is_real(self):
        samples = [block for block in all_blocks() if block.language == "text"]
        self.assertTrue(samples)
        for block in samples:
            if not block.marker.startswith("from "):
                with self.subTest(str(block)):
                    self.check(block)

    def test_the_check_sees_a_sample_that_has_drifted(self):
        output = "requested 5 bytes; free 7 bytes\nsecond line\n"
        self.assertTrue(is_part_of("requested 5\nbytes; free ...\nsecond line\n", output))
        for sample in ("requested 6 bytes", "requested ... line", "second line ... free", "\n"):
            self.assertFalse(is_part_of(sample, output), sample)


if __name__ == "__main__":
    unittest.main()
