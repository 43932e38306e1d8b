"""The forms of a trace that the tool reads, and what it says of those it refuses."""

import gzip
import os
import unittest

from tool import WRONG_INPUT, ToolTest, run_tool

PLAIN = b"a 7 1000\na 8 24\nf 7\na 7 300\n"
FIGURES = {"events": 4, "peak_live_bytes": 1024, "final_live_bytes": 324}
BOM = b"\xef\xbb\xbf"


class AcceptedForms(ToolTest):
    def assert_reads_as_plain(self, trace, **variables):
        result = self.replay(trace, **variables)
        self.assertEqual({name: result[name] for name in FIGURES}, FIGURES)

    def test_every_way_of_saving_a_trace_reads_the_same(self):
        forms = {
            "plain": PLAIN,
            "CRLF": PLAIN.replace(b"\n", b"\r\n"),
            "lone CR": PLAIN.replace(b"\n", b"\r"),
            "no last line end": PLAIN.rstrip(),
            "BOM": BOM + PLAIN,
            "BOM before a comment": BOM + b"# title\n" + PLAIN,
            "two files with BOMs, joined": BOM + PLAIN.replace(b"f 7", BOM + b"f 7"),
            "tabs": PLAIN.replace(b" ", b"\t"),
            "padding": b"  " + PLAIN.replace(b" ", b" \t ").replace(b"\n", b" \n\t"),
            "blank lines": b"\n" + PLAIN.replace(b"\n", b"\n\n \t\n"),
            "comments": b"# a 1 1\n" + PLAIN.replace(b"\n", b" # f 8\n  #\xe9\x1b\n"),
            "a long comment": b"#" + b"x" * 200_000 + b"\n" + PLAIN,
            "leading zeros": PLAIN.replace(b"f 7", b"f 007").replace(b"24", b"024"),
            "gzip": gzip.compress(PLAIN),
            "two gzip files, joined": gzip.compress(PLAIN[:11]) + gzip.compress(PLAIN[11:]),
        }
        for name, trace in forms.items():
            with self.subTest(name):
                self.assert_reads_as_plain(trace)

    def test_an_empty_trace_succeeds_with_a_warning(self):
        result = run_tool("replay", "-", "--json", stdin=b"# nothing\n")
        self.assertEqual(result.returncode, 0)
        self.assertIn(b'"events": 0, "peak_live_bytes": 0,', result.stdout)
        self.assertIn(b"no events", result.stderr)

    def test_without_zlib_plain_text_reads_and_gzip_says_what_to_do(self):
        (self.scratch / "libz.so.1").write_bytes(b"")
        path = ":".join([str(self.scratch), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
        self.assert_reads_as_plain(PLAIN, LD_LIBRARY_PATH=path)
        result = run_tool("replay", "-", stdin=gzip.compress(PLAIN), LD_LIBRARY_PATH=path)
        self.assert_fails(result, WRONG_INPUT, "pipe it through zcat")


class RefusedForms(ToolTest):
    def assert_refused(self, trace, *phrases):
        self.assert_fails(run_tool("replay", "-", "--json", stdin=trace), WRONG_INPUT, *phrases)

    def test_a_wrong_line_gives_its_number_and_cause(self):
        causes = {
            b"x 2 8": "unknown operation 'x'",
            b"alloc 2 8": "unknown operation 'alloc'",
            b"a,2,8": "unknown operation 'a,2,8'",
            b"a\xc2\xa02 8": r"unknown operation 'a\xC2\xA02'",
            b"a": "missing id",
            b"f": "missing id",
            b"a 2": "missing size",
            b"a 2 # 8": "missing size",
            b"a 2 8 9": "extra field '9'",
            b"a 2 1 024": "extra field '024'",
            b"f 1 8": "extra field '8'",
            b"a 2 -8": "size '-8' is negative",
            b"f -1": "id '-1' is negative",
            b"a 2 18446744073709551616": "size '18446744073709551616' overflows",
            b"f 99999999999999999999999": "id '99999999999999999999999' overflows",
            b"a 2 1.5": "size '1.5' is not a whole number",
            b"a 2 1,024": "size '1,024' is not a whole number",
            b"a 2 1e6": "size '1e6' is not a whole number",
            b"a 0x2 8": "id '0x2' is not a whole number",
            b"a 1 8": "id 1 is already live: it was allocated on line 2",
            b"f 2": "free of unknown id 2",
            b"a 2 " + b"0" * 100_000: "the line is too long",
            b"a 2 8\0": "a NUL byte",
            b"\x7fELF\x02\x01": "control character 2: this is binary data",
        }
        for line, cause in causes.items():
            with self.subTest(line[:30]):
                trace = b"# title\na 1 8\n\n" + line + b"\nf 1\n"
                self.assert_refused(trace, f"standard input: line 4: {cause}")

    def test_a_second_free_is_refused(self):
        self.assert_refused(b"a 1 8\nf 1\nf 1\n", "line 3: free of unknown id 1")

    def test_lines_are_counted_alike_with_every_line_end(self):
        # Over these paddings, a CRLF falls across each of the reader's buffer ends.
        for ending, padding in [(b"\n", 0), (b"\r", 0), (b"\r\n", 0), (b"\r\n", 1)]:
            with self.subTest(ending=ending, padding=padding):
                self.assert_refused(b" " * padding + ending * 100_000 + b"x", "line 100001: ")

    def test_a_wrong_line_far_into_a_trace_leaves_no_result(self):
        self.assert_refused(b"a 1 8\nf 1\n" * 2000 + b"f 1\n", "line 4001: free of unknown id")

    def test_wide_encodings_are_named(self):
        for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
            for start in ("", "\ufeff", "\ufeff# title\n"):
                with self.subTest(encoding=encoding, start=start):
                    self.assert_refused(
                        (start + PLAIN.decode()).encode(encoding), "line 1", "UTF-16"
                    )

    def test_damaged_gzip_is_never_taken_for_a_shorter_trace(self):
        packed = gzip.compress(b"".join(b"a %d 0\nf %d\n" % (id, id) for id in range(3000)))
        self.assert_refused(packed[: len(packed) // 2], "cut short")
        self.assert_refused(packed[:-1], "cut short")
        self.assert_refused(packed[:-8] + bytes(4) + packed[-4:], "corrupt")

    def test_what_follows_gzip_data_is_never_dropped(self):
        packed = gzip.compress(b"a 1 8\n")
        self.assert_refused(packed + b"a 2 8\n", "other data follows the gzip data")
        self.assert_refused(packed + b"\x1f\x8c" + packed[2:], "corrupt")
        self.assert_refused(packed + packed[:1], "cut short")

    def test_a_file_that_cannot_be_read_is_named(self):
        missing = self.scratch / "missing.trace"
        self.assert_fails(run_tool("replay", missing), WRONG_INPUT, f"{missing}: No such file")
        result = run_tool("replay", self.scratch)
        self.assert_fails(result, WRONG_INPUT, f"{self.scratch}: Is a directory")

    def test_a_wrong_line_in_a_file_names_the_file(self):
        file = self.scratch / "wrong.trace"
        file.write_bytes(PLAIN + b"f 9\n")
        self.assert_fails(run_tool("replay", file), WRONG_INPUT, f"{file}: line 5: ")


if __name__ == "__main__":
    unittest.main()
