"""The shared libraries offer what their headers declare, and ask little of the system."""

import os
import re
import unittest

from project import ProjectTest, without_comments

LIBRARY = os.environ["GPUMEM_LIBRARY"]
SIMULATOR = os.environ["GPUMEM_SIMULATOR"]
RUNTIMES = r"(libc|libm|libdl|libpthread|librt|libgcc_s|libstdc\+\+|libc\+\+(abi)?|ld-linux.*)\.so"


def declared_functions(header):
    names = set(re.findall(r"\b(gpumem_\w+)\s*\(", without_comments(header)))
    return {name for name in names if not name.endswith("_t")}


class Exports(ProjectTest):
    def exported(self, library):
        table = self.output_of("nm", "--dynamic", "--defined-only", "--portability", library)
        rows = [line.split() for line in table.splitlines()]
        # Rows of type A are the names of the version script's nodes.
        return {row[0].split("@")[0] for row in rows if row[1] != "A"}

    def dynamic_entries(self, library, tag):
        return re.findall(rf"\({tag}\).*\[(.*)\]", self.output_of("readelf", "--dynamic", library))

    def test_the_library_exports_exactly_the_functions_of_its_header(self):
        declared = declared_functions("gpumem.h")
        self.assertIn("gpumem_buffer_free", declared)
        self.assertEqual(self.exported(LIBRARY), declared)

    def test_the_simulator_exports_its_controls_and_driver_entry_points_alone(self):
        others = {name for name in self.exported(SIMULATOR) if not re.match("cu[A-Z]", name)}
        self.assertEqual(others, declared_functions("gpumem_sim.h"))

    def test_the_soname_is_fixed(self):
        self.assertEqual(self.dynamic_entries(LIBRARY, "SONAME"), ["libgpumem.so.1"])

    def test_both_link_only_the_c_and_cpp_runtimes(self):
        for library in (LIBRARY, SIMULATOR):
            with self.subTest(library):
                needed = self.dynamic_entries(library, "NEEDED")
                self.assertTrue(needed)
                self.assertEqual([name for name in needed if not re.match(RUNTIMES, name)], [])


if __name__ == "__main__":
    unittest.main()
