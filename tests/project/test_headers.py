"""The public headers suit any C compiler and any foreign function interface."""

import re
import unittest

from project import ROOT, STRICT_C99, ProjectTest, c_compiler, without_comments

HEADERS = ["gpumem.h", "gpumem_sim.h"]


class Headers(ProjectTest):
    def test_each_compiles_alone_as_strict_c99_with_no_padding(self):
        for header in HEADERS:
            with self.subTest(header):
                source = self.scratch / "twice.c"
                source.write_text(f"#include <{header}>\n" * 2)
                flags = [*STRICT_C99, "-Wpadded", "-Wstrict-prototypes", "-fsyntax-only"]
                self.output_of(*c_compiler(), *flags, "-I", ROOT / "include", source)

    def test_each_includes_only_the_basic_standard_headers(self):
        for header in HEADERS:
            with self.subTest(header):
                included = set(re.findall(r"#include\s*(\S+)", without_comments(header)))
                self.assertLessEqual(included, {"<stddef.h>", "<stdint.h>"})

    def test_none_holds_what_a_dlopen_caller_cannot_use(self):
        constructs = {
            "an inline function": r"\binline\b",
            "a union": r"\bunion\b",
            "a bitfield": r":\s*\d+\s*[;,]",
            "varargs": r"\.\.\.",
            "a macro with arguments": r"#define \w+\(",
        }
        for header in HEADERS:
            for name, pattern in constructs.items():
                with self.subTest(header=header, construct=name):
                    self.assertEqual(re.findall(pattern, without_comments(header)), [])

    def test_every_constant_has_an_explicit_value(self):
        bodies = re.findall(r"\benum\s*\{(.*?)\}", without_comments("gpumem.h"), re.DOTALL)
        constants = [part.strip() for body in bodies for part in body.split(",") if part.strip()]
        self.assertIn("GPUMEM_SUCCESS = 0", constants)
        self.assertEqual([constant for constant in constants if "=" not in constant], [])


if __name__ == "__main__":
    unittest.main()
