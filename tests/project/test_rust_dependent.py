"""A crate outside the checkout depends on ours by a git URL, and runs the first example."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from project import ROOT, ProjectTest

CRATE = ROOT / "bindings" / "rust"
LIBRARIES = Path(os.environ["GPUMEM_LIBRARY"]).parent


class Dependent(ProjectTest):
    def setUp(self):
        super().setUp()
        # In a git hook, these would point git at the checkout.
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            del os.environ[name]
        repository = self.scratch / "repository"
        shutil.copytree(
            ROOT / "bindings", repository / "bindings", ignore=shutil.ignore_patterns("target")
        )
        git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
            self.output_of(*git, *arguments)

        (self.scratch / "src").mkdir()
        shutil.copy(CRATE / "examples" / "quickstart.rs", self.scratch / "src" / "main.rs")
        (self.scratch / "Cargo.toml").write_text(
            '[package]\nname = "outside"\nversion = "0.1.0"\nedition = "2021"\n'
            f'[dependencies]\ngpumem = {{ git = "{repository.as_uri()}" }}\n'
        )
        self.program = self.scratch / "target" / "debug" / "outside"

    def build(self, **variables):
        alone = {
            "CARGO_HOME": str(self.scratch / "cargo"),
            "CARGO_TARGET_DIR": str(self.scratch / "target"),
            "CARGO_NET_OFFLINE": "false",
            "GPUMEM_LIB_DIR": "",
            "GPUMEM_LINK": "",
            "PKG_CONFIG_PATH": "",
            "PKG_CONFIG_LIBDIR": str(self.scratch),
        }
        settings = os.environ | alone | variables
        result = subprocess.run(
            ["cargo", "build"], capture_output=True, text=True, cwd=self.scratch, env=settings
        )
        return result.stderr if result.returncode != 0 else None

    def run_program(self, library_path=""):
        return self.output_of(self.program, GPUMEM_DRIVER="sim", LD_LIBRARY_PATH=library_path)

    def test_it_finds_the_library_in_each_way_or_says_what_to_set(self):
        self.assertRegex(
            self.build(), "(?s)cannot find libgpumem.*GPUMEM_LIB_DIR=.*PKG_CONFIG_PATH="
        )
        self.assertIn("has no libgpumem.so.1", self.build(GPUMEM_LIB_DIR=str(self.scratch)))

        self.assertIsNone(self.build(GPUMEM_LIB_DIR=str(LIBRARIES)))
        output = self.run_program()
        self.assertEqual(output, "[1.0, 2.0, 0.5, 0.5]\n")

        stage = self.scratch / "stage"
        install = [os.environ["GPUMEM_MESON"], "install", "-C", os.environ["GPUMEM_BUILD"]]
        self.output_of(*install, "--no-rebuild", "--destdir", stage)
        prefix = os.environ["GPUMEM_PREFIX"]
        description = next(stage.rglob("gpumem.pc"))
        description.write_text(description.read_text().replace(f"={prefix}", f"={stage}{prefix}"))
        self.assertIsNone(self.build(PKG_CONFIG_PATH=str(description.parent)))
        self.assertIn(f"[{stage}/", self.output_of("readelf", "--dynamic", self.program))
        self.assertEqual(self.run_program(), output)

        self.assertIsNone(self.build(GPUMEM_LIB_DIR=str(LIBRARIES), GPUMEM_LINK=" Name "))
        self.assertIn("[libgpumem.so.1]", self.output_of("readelf", "--dynamic", self.program))
        self.assertEqual(self.run_program(str(LIBRARIES)), output)


if __name__ == "__main__":
    unittest.main()
