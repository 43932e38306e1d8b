"""The limits on what a trace holds at once. The line that is refused shows the limit exactly."""

import contextlib
import json
import unittest

from test_trace_limits import VERSION, result_of, start_report
from tool import MIB, WRONG_INPUT, ToolTest

LABELS_OF_1_KIB = 128 * MIB // 1024


class Counts(ToolTest):
    def assert_refused(self, start, make_line, accepted, phrase):
        """After `start`, which has one line, `accepted` lines are read and the next is refused."""
        with start_report() as process:
            process.stdin.write(start)
            with contextlib.suppress(BrokenPipeError):
                for first in range(0, 2 * accepted, 4096):
                    lines = memoryview(b"".join(map(make_line, range(first, first + 4096))))
                    while lines:
                        lines = lines[process.stdin.write(lines) :]
            self.assert_fails(result_of(process), WRONG_INPUT, f"line {accepted + 2}: {phrase}")

    def test_live_blocks(self):
        phrase = "too many blocks are live: over 4000000"
        self.assert_refused(b"#\n", b"a %d 0\n".__mod__, 4_000_000, phrase)

    def test_live_labels(self):
        phrase = "too many distinct labels are live: over 1000000"
        self.assert_refused(VERSION, lambda n: b'a %d 0 0 0 "%d"\n' % (n, n), 1_000_000, phrase)

    def test_the_bytes_of_live_labels(self):
        phrase = "the distinct labels that are live are too long in all: over 134217728 bytes"
        self.assert_refused(
            VERSION, lambda n: b'a %d 0 0 0 "%1024d"\n' % (n, n), LABELS_OF_1_KIB, phrase
        )

    def test_streams(self):
        phrase = "too many streams are named: over 4000000"
        self.assert_refused(VERSION, lambda n: b's 1 ""\n', 4_000_000, phrase)

    def test_the_bytes_of_streams_labels(self):
        phrase = "the streams' labels are too long in all: over 134217728 bytes"
        self.assert_refused(VERSION, lambda n: b's %d "%1024d"\n' % (n, n), LABELS_OF_1_KIB, phrase)

    def test_labels_that_are_freed_count_no_more(self):
        count = LABELS_OF_1_KIB + 1
        trace = VERSION + b"".join(b'a 1 8 0 0 "%1024d"\nf 1 0\n' % n for n in range(count))
        report = json.loads(self.output_of("report", "-", "--json", stdin=trace))
        self.assertEqual(report["allocations"], count)


if __name__ == "__main__":
    unittest.main()
