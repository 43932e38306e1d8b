"""Each limit of a trace: at it, one past it, and with input that never ends."""

import array
import contextlib
import fcntl
import gzip
import os
import subprocess
import termios
import time
import unittest

from tool import MIB, WRONG_INPUT, ToolTest, run_tool

REPORT = ("report", "-", "-o", "-")
VERSION = b"gpumem-trace 1\n"


def start_report():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([os.environ["GPUMEM_TOOL"], *REPORT], bufsize=0, **pipes)


def result_of(process, last_input=None):
    output = process.communicate(last_input)
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def bytes_waiting_in(pipe):
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


class Limits(ToolTest):
    def test_each_limit_is_accepted_and_one_more_is_refused_by_name(self):
        def recorded(line):
            return VERSION + b"a 1 8 0 0\n" + line + b"\n"

        limits = [
            ("line", 1024, lambda size: b"a 1 8".ljust(size) + b"# more\n"),
            ("line", 1024, lambda size: b"\xef\xbb\xbf" + b"a 1 8".ljust(size)),
            ("line", 263_168, lambda size: recorded(b"e 1".ljust(size))),
            ("comment", MIB, lambda size: b"a 1 8 #" + b"x" * size + b"\n"),
            ("label", 1024, lambda size: recorded(b'a 2 8 0 0 "' + rb"\x01" * size + b'"')),
            ("label", 1024, lambda size: recorded(b's 1 "' + b"x" * size + b'"')),
            ("message", 65_536, lambda size: recorded(b'x 1 "' + rb"\x01" * size + b'"')),
        ]
        for part, limit, make in limits:
            with self.subTest(part=part, trace=make(limit)[:40]):
                self.assertIn("</html>", self.output_of(*REPORT, stdin=make(limit)))
                result = run_tool(*REPORT, stdin=make(limit + 1))
                self.assert_fails(result, WRONG_INPUT, f"{part} is too long: over {limit} bytes")

    def test_an_endless_line_is_refused_before_much_of_it_is_read(self):
        block = 64 * 1024
        inputs = [
            (b"", bytes(block), "a NUL byte"),
            (b"a 1 ", b"7" * block, "the line is too long: over 1024 bytes"),
            (b"", b" " * block, "the line is too long: over 1024 bytes"),
            (b"#", b"x" * block, "the comment is too long: over 1048576 bytes"),
            (VERSION + b'x 0 "', b"\\" * block, "the line is too long: over 263168 bytes"),
            (b"", gzip.compress(b"7" * MIB) * 64, "the line is too long: over 1024 bytes"),
        ]
        for start, piece, cause in inputs:
            with self.subTest(start=start, piece=piece[:2]), start_report() as process:
                sent = process.stdin.write(start)
                with contextlib.suppress(BrokenPipeError):
                    while sent < 4 * MIB:
                        sent += process.stdin.write(piece)
                self.assert_fails(result_of(process), WRONG_INPUT, cause)
                self.assertLess(sent, 4 * MIB)

    def test_gzip_is_recognised_when_its_first_byte_comes_alone(self):
        packed = gzip.compress(b"a 1 8\n")
        with start_report() as process:
            process.stdin.write(packed[:1])
            while bytes_waiting_in(process.stdin) and process.poll() is None:
                time.sleep(0.001)
            result = result_of(process, packed[1:])
        self.assertEqual((result.returncode, result.stderr), (0, b""))

    def test_gzip_may_expand_without_limit(self):
        padding = gzip.compress((b" " * 1023 + b"\n") * 1024)
        result = run_tool(*REPORT, stdin=padding * 4 + gzip.compress(b"f 1\n"))
        self.assert_fails(result, WRONG_INPUT, "line 4097: free of unknown id 1")


if __name__ == "__main__":
    unittest.main()
