"""What `gpumem report` puts in its page, and how the page is written."""

import gzip
import json
import os
import random
import resource
import subprocess
import unittest
from collections import Counter
from html.parser import HTMLParser

from tool import MIB, RUN_FAILED, WRONG_INPUT, ToolTest, run_tool

VERSION = b"gpumem-trace 1\n"
SMALL = VERSION + b'a 1 4096 10 0 "weights"\n'


class Page(HTMLParser):
    """`tables` maps a table's id to {name: (bytes, blocks)}, and `texts` a tag to its texts."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.tables, self.texts = html, [], {}, {}
        self.open_tag, self.cells = None, []
        self.feed(html)
        self.history = json.loads(self.texts["script"][0])

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, sorted(attributes)))
        self.open_tag = tag
        if tag == "table":
            self.table = self.tables[attributes["id"]] = {}
        elif tag == "tr":
            self.cells = []
        elif tag == "td":
            self.cells.append(attributes.get("title"))

    def handle_data(self, text):
        self.texts.setdefault(self.open_tag, []).append(text)
        if self.cells and self.cells[-1] is None:
            self.cells[-1] = text

    def handle_endtag(self, tag):
        self.open_tag = None
        if tag == "tr" and self.cells:
            name, *numbers, _ = self.cells
            self.table[name] = tuple(int(text.split()[0].replace(",", "")) for text in numbers)


def quoted(text):
    special = {byte: b"\\x%02x" % byte for byte in [*range(32), *b'"\\\x7f']}
    return b'"' + b"".join(special.get(byte, bytes([byte])) for byte in text) + b'"'


def totals_of(blocks, key):
    sizes, counts = Counter(), Counter()
    for block in blocks:
        sizes[block[key]] += block["size"]
        counts[block[key]] += 1
    return {name: (sizes[name], counts[name]) for name in counts}


class ReportTest(ToolTest):
    def report(self, trace):
        html = self.output_of("report", "-", "-o", "-", stdin=trace, GPUMEM_DRIVER="/nonexistent")
        return Page(html)


class Figures(ReportTest):
    def test_the_peak_and_the_leaks_match_a_plain_count(self):
        # Half the labels are rare, so that many groups are dropped and made again.
        chance = random.Random(1)
        streams = ["default stream", "stream 1: copies", "stream 2"]
        lines, live, peak, peak_blocks = ['s 1 "copies"', 's 2 ""'], {}, 0, []
        for time in range(3000):
            name = chance.randrange(120)
            if live.pop(name, None):
                lines.append(f"f {name} {time}")
                continue
            size, stream, label = (
                chance.randrange(count) for count in (10**7, 3, 40 + time % 2 * 900)
            )
            live[name] = {"size": size, "stream": streams[stream], "label": f"layer {label}"}
            lines.append(f'a {name} {size} {time} {stream} "layer {label}"')
            if (total := sum(block["size"] for block in live.values())) > peak:
                peak, peak_time, peak_blocks = total, time, list(live.values())

        page = self.report(gzip.compress(VERSION + "\n".join([*lines, ""]).encode()))
        self.assertEqual((page.history["peakBytes"], page.history["peakPlace"]), (peak, peak_time))
        self.assertEqual(page.tables["peak-labels"], totals_of(peak_blocks, "label"))
        self.assertEqual(page.tables["peak-streams"], totals_of(peak_blocks, "stream"))
        self.assertEqual(page.tables["leaks"], totals_of(live.values(), "label"))
        sizes = [size for size, _ in page.tables["peak-labels"].values()]
        self.assertEqual(sizes, sorted(sizes, reverse=True))

    def test_a_plain_trace_goes_by_event_number_and_block_size(self):
        page = self.report(b"a 1 1024\na 2 2047\n# note\na 3 2048\nf 1\nf 3\n")
        self.assertEqual([page.history[name] for name in ("peakPlace", "end")], [3, 5])
        small, large = "1 KiB to under 2 KiB", "2 KiB to under 4 KiB"
        expected = {"peak-sizes": {small: (3071, 2), large: (2048, 1)}, "leaks": {small: (2047, 1)}}
        self.assertEqual(page.tables, expected)
        self.assertIn("may not be leaks", page.html)

    def test_spikes_of_no_length_survive_downsampling(self):
        lines = [b"a 1 8 %d 0\nf 1 %d\n" % (2 * step, 2 * step + 1) for step in range(10_000)]
        lines[777] = b"r 900 1554\na 1 700 1554 0\nf 1 1554\nr 16 1554\n"
        lines[9001] = b"a 1 300 18002 0\nf 1 18002\n"
        intervals = self.report(VERSION + b"".join(lines)).history["intervals"]
        self.assertLessEqual(len(intervals), 8192)
        spikes = [interval for interval in intervals if interval[3] > 8]
        expected = [[1552, 1554, 0, 700, 0, 900, 16], [18000, 18002, 0, 300, 0, 16, 16]]
        self.assertEqual(spikes, expected)

    def test_blocks_are_called_leaks_only_after_a_clean_exit(self):
        endings = {
            b"e 20\n": "they are leaks",
            b"": "The trace was cut short",
            b'x 15 "bad"\ne 20\n': "had a fault, and may have skipped",
            b"f 1 15\ne 20\n": "Every block was freed",
        }
        for ending, phrase in endings.items():
            html = self.report(SMALL + ending).html
            self.assertEqual([each for each in endings.values() if each in html], [phrase])

    def test_a_fault_keeps_its_lines_and_its_place(self):
        page = self.report(
            SMALL + b"x 1500 " + quoted(b"bad <address>\n  in add") + b"\nf 1 1600\n"
        )
        self.assertEqual(page.texts["pre"], ["\nbad <address>\n  in add"])
        self.assertIn("Fault at 1.50 µs, with 4.00 KiB live", page.texts["h2"])
        self.assertEqual(page.history["faults"], [1500])

    def test_an_empty_trace_gives_a_page_and_a_warning(self):
        result = run_tool("report", "-", "-o", "-")
        self.assertEqual(Page(result.stdout.decode()).history["intervals"], [])
        self.assertIn(b"no events", result.stderr)


class RealProgram(ReportTest):
    @unittest.skipUnless("GPUMEM_TRAINING_LOOP" in os.environ, "the examples are not built")
    def test_what_a_faulting_program_records_is_reported_and_replayed(self):
        file = self.scratch / "training.trace"
        module = os.environ["GPUMEM_DEMO_MODULE"]
        self.output_of(module, program="GPUMEM_TRAINING_LOOP", GPUMEM_TRACE=str(file))

        page = self.report(file.read_bytes())
        at_peak = {
            "activations": (40 * MIB, 8),
            "weights": (12 * MIB, 1),
            "input batch": (10 * MIB, 1),
            "gradients": (5 * MIB, 1),
            "loss history": (2 * MIB, 4),
        }
        self.assertEqual(page.tables["peak-labels"], at_peak)
        streams = {name.split()[-1]: row for name, row in page.tables["peak-streams"].items()}
        self.assertEqual(streams, {"compute": (59 * MIB, 14), "loader": (10 * MIB, 1)})
        self.assertEqual(page.tables["leaks"], {"loss history": (3 * MIB, 6)})
        self.assertIn("weights", page.texts["pre"][0])
        self.assertGreaterEqual(max(each[5] for each in page.history["intervals"]), 69 * MIB)
        self.assertEqual(self.replay(file.read_bytes())["peak_live_bytes"], 69 * MIB)


class Text(ReportTest):
    def test_labels_messages_and_the_name_stay_text(self):
        def report_with(text):
            file = self.scratch / os.fsdecode(text.replace(b"/", b""))
            file.write_bytes(VERSION + b"s 1 %s\na 1 8 0 1 %s\nx 0 %s\n" % ((quoted(text),) * 3))
            return Page(self.output_of("report", file, "-o", "-"))

        harmless = report_with(b"harmless")
        markup = "</script></title></pre><!--<img src=x onerror='a(\"b\")'>&amp; # \\ é 漢 🙂"
        cases = {
            markup.encode(): markup,
            b"\xff\xc0\xbc\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82": (
                r"\xff\xc0\xbc\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82"
            ),
            "a\u202eb\u2066c\x1b\r\x85".encode(): r"a\u{202e}b\u{2066}c\x1b\x0d\u{0085}",
        }
        for text, shown in cases.items():
            with self.subTest(text):
                page = report_with(text)
                self.assertEqual(page.tags, harmless.tags)
                self.assertEqual(page.texts["script"], harmless.texts["script"])
                self.assertEqual(list(page.tables["leaks"]), [shown])
                self.assertEqual(list(page.tables["peak-streams"]), [f"stream 1: {shown}"])
                self.assertEqual(page.texts["pre"], ["\n" + shown])
                self.assertEqual(page.texts["title"], [shown.replace("/", "") + " - gpumem report"])

    def test_the_page_loads_nothing(self):
        page = self.report(SMALL)
        self.assertIn("default-src 'none'", page.html)
        self.assertNotRegex(page.html, r"https?:|src=|url\(|@import|<link")

    def test_the_longest_texts_and_numbers_fit_in_5_mb_and_the_rest_is_summed(self):
        large = 10**19
        lines = [VERSION, b"r %d 0\na 0 %d 0 0\n" % (large, large)]
        for number in range(1, 151):
            label = b'"%04d%s"' % (number, b"<" * 1020)
            lines.append(b"s %d %s\na %d 1 0 %d %s\n" % (number, label, number, number, label))
        lines += [b"r %d %d\n" % (large, large + step) for step in range(8191)]
        lines += [b'x %d "%s"\n' % (large + 9000, b"<" * 65536)] * 6
        page = self.report(b"".join(lines))
        self.assertLess(len(page.html.encode()), 5_000_000)
        self.assertEqual(page.tables["leaks"]["51 other labels"], (51, 51))
        self.assertIn("The trace has 2 later faults.", page.texts["p"])


class Output(ToolTest):
    def setUp(self):
        super().setUp()
        self.page = self.scratch / "page.html"
        self.page.write_bytes(SMALL)

    def assert_untouched(self):
        self.assertEqual(list(self.scratch.iterdir()), [self.page])
        self.assertEqual(self.page.read_bytes(), SMALL)

    def test_a_page_replaces_the_file_behind_a_link_and_keeps_its_permissions(self):
        link = self.scratch / "link"
        link.symlink_to(self.page)
        self.page.chmod(0o640)
        self.assertEqual(self.output_of("report", "-", f"--output={link}", stdin=SMALL), "")
        self.assertEqual(Page(self.page.read_text("utf-8")).tables["leaks"], {"weights": (4096, 1)})
        self.assertEqual(self.page.stat().st_mode & 0o777, 0o640)
        self.assertEqual(set(self.scratch.iterdir()), {link, self.page})

    def test_a_wrong_trace_leaves_the_old_page(self):
        result = run_tool("report", "-", "-o", self.page, stdin=b"a 1 %d\na 2 1\n" % (2**64 - 1))
        self.assert_fails(result, WRONG_INPUT, "line 2: the live total overflows")
        self.assert_untouched()

    def test_a_write_that_fails_midway_leaves_the_old_page(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        command = [os.environ["GPUMEM_TOOL"], "report", "-", "-o", self.page]
        result = subprocess.run(
            command, input=SMALL, capture_output=True, preexec_fn=limit_file_size
        )
        self.assert_fails(result, RUN_FAILED, f"cannot write {self.page}: File too large")
        self.assert_untouched()

    def test_a_pipe_is_written_in_place(self):
        self.assertIn(
            "</html>", self.output_of("report", "-", "-o", "/proc/self/fd/1", stdin=SMALL)
        )

    def test_the_trace_is_never_overwritten(self):
        result = run_tool("report", self.page, "-o", f"{self.scratch}/./page.html")
        self.assert_fails(result, WRONG_INPUT, "would overwrite the trace")
        self.assert_untouched()

    def test_a_place_that_cannot_be_written_is_named(self):
        for place, cause in [(self.scratch, "Is a dir"), (self.scratch / "no" / "a", "No such")]:
            result = run_tool("report", "-", "-o", place, stdin=SMALL)
            self.assert_fails(result, RUN_FAILED, f"cannot write {place}: {cause}")


if __name__ == "__main__":
    unittest.main()
