"""A folder of src/ includes only itself and the folders before it."""

import re
import unittest

from project import ROOT

SOURCE = ROOT / "src"
LAYERS = [
    "base",
    "driver",
    "placement",
    "trace",
    "device",
    "order",
    "stream",
    "pool",
    "memory",
    "launch",
    "transfer",
    "allocate",
    "pointer",
    "region",
    "heap",
    "share",
    "keep",
    "rescue",
    "context",
    "api",
    "cli",
]
ALLOWED = {name: set(LAYERS[: index + 1]) for index, name in enumerate(LAYERS)}
ALLOWED["placement"] -= {"driver"}  # pure data structures, tested with no device
ALLOWED["cli"] = {"cli", "trace"}  # it sees the library as a user does
ALLOWED["sim"] = {"sim"}  # a second implementation must not share the first one's mistakes
# These headers know nothing of the library, and the folders named may include them too.
PLUMBING = {"base/whole_file.h": {"cli"}, "base/setting_text.h": {"cli", "sim"}}


def folder_of(file):
    return file.relative_to(SOURCE).parts[0]


def included_folders(file, text):
    for name in re.findall(r'(?m)^\s*#\s*include\s*["<]([^">]+)[">]', text):
        for base in (file.parent, SOURCE):
            target = (base / name).resolve()
            if target.is_file() and target.is_relative_to(SOURCE):
                if folder_of(file) not in PLUMBING.get(name, ()):
                    yield folder_of(target)
                break


def violations(file, text):
    return sorted(set(included_folders(file, text)) - ALLOWED[folder_of(file)])


class Layers(unittest.TestCase):
    def setUp(self):
        self.files = [file for file in SOURCE.rglob("*") if file.suffix in (".h", ".cpp", ".c")]
        self.assertTrue(self.files)

    def test_every_source_is_in_a_known_folder(self):
        self.assertEqual({folder_of(file) for file in self.files} - set(ALLOWED), set())

    def test_no_folder_includes_a_later_one(self):
        found = {str(file): violations(file, file.read_text("utf-8")) for file in self.files}
        self.assertEqual({file: folders for file, folders in found.items() if folders}, {})

    def test_placement_knows_nothing_of_cuda_or_locks(self):
        for file in self.files:
            if folder_of(file) == "placement":
                self.assertNotRegex(file.read_text("utf-8"), r"#include <(cuda|\w*mutex)", file)

    def test_the_check_sees_each_way_of_writing_an_include(self):
        file = SOURCE / "base" / "example.cpp"
        for name in ('"cli/format.h"', "<cli/format.h>", '"../cli/format.h"'):
            self.assertEqual(violations(file, f"#include {name}\n"), ["cli"])


if __name__ == "__main__":
    unittest.main()
