"""What a release recorded is never edited, and its constants keep their values."""

import os
import unittest

import abi
import releases


class Frozen(unittest.TestCase):
    maxDiff = None

    def test_no_file_of_a_release_has_changed(self):
        self.assertEqual(releases.recorded()[0].name, "1.0")
        for release in releases.recorded():
            with self.subTest(release.name):
                recorded = (release / releases.CHECKSUMS).read_text()
                self.assertEqual(recorded, releases.checksums(release), "see docs/compatibility.md")

    def test_every_release_has_its_tests(self):
        names = [release.name for release in releases.recorded()]
        self.assertEqual(os.environ["GPUMEM_RELEASES"].split(), names, "add it to meson.build")

    def test_every_constant_keeps_its_value(self):
        for release in releases.recorded():
            for name in releases.LIBRARIES:
                with self.subTest(release=release.name, header=name):
                    old = abi.read_header(release / "include" / f"{name}.h")
                    new = abi.read_header(releases.ROOT / "include" / f"{name}.h")
                    self.assertEqual(abi.find_changed_constants(old, new), [])


if __name__ == "__main__":
    unittest.main()
