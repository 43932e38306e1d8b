"""A crate outside the checkout depends on ours by a git URL, with or without a library."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from project import ROOT, ProjectTest, path_without_nvcc

CRATE = ROOT / "bindings" / "rust"
LIBRARIES = Path(os.environ["GPUMEM_LIBRARY"]).parent
# Where ./dev installs or unpacks Debian's copies of crates.
DEBIAN_CRATES = [
    root / "usr/share/cargo/registry"
    for root in (Path("/"), ROOT / ".venv/debian/trees/librust-bytemuck-dev")
]

RESCUE = """
use gpumem::{sim::Simulator, Context, DeviceBuffer, Result};
fn main() -> Result<()> {
    let context = Context::new()?;
    let buffer = DeviceBuffer::from_slice(&context, &[1, 2, 3])?;
    Simulator::find()?.expect("the simulator").inject_fault(0, 700)?;
    assert!(buffer.to_vec().unwrap_err().is_fatal());
    println!("{:?}", buffer.rescue()?.0);
    Ok(())
}
"""
# The trait of 1.0 on a type that is also Pod would collide with a blanket impl.
POD = """
use gpumem::{Argument, Context, DeviceBuffer, Result};
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
struct Both(u8);
unsafe impl bytemuck::Zeroable for Both {}
unsafe impl bytemuck::Pod for Both {}
unsafe impl gpumem::Plain for Both {}

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
struct Half(u16);
unsafe impl bytemuck::Zeroable for Half {}
unsafe impl bytemuck::Pod for Half {}

gpumem::pod_wrapper!(struct Pod);

fn main() -> Result<()> {
    let context = Context::new()?;
    let mut buffer = DeviceBuffer::from_slice(&context, Pod::wrap(&[Half(1), Half(2)]))?;
    buffer.slice_mut(1..)?.fill(Pod(Half(0x303)))?;
    let mut halves = [Half(0); 2];
    buffer.copy_to(Pod::wrap_mut(&mut halves))?;
    let mut values = buffer.to_vec()?;
    Pod::peel_mut(&mut values)[0] = Half(4);
    let _ = Argument::from(values[0]);
    let bytes = buffer.cast::<Both>()?.slice(2..)?.to_vec()?;
    println!("{halves:?} {:?} {bytes:?}", Pod::peel(&values));
    Ok(())
}
"""


class Dependent(ProjectTest):
    def setUp(self):
        super().setUp()
        # In a git hook, these would point git at the checkout.
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            del os.environ[name]
        repository = self.scratch / "repository"
        left_out = shutil.ignore_patterns("target", "__pycache__")
        for name in ("bindings", "include", "kernels", "src", "tests"):
            shutil.copytree(ROOT / name, repository / name, ignore=left_out)
        for name in ("LICENSE", "meson.build", "meson.options"):
            shutil.copy(ROOT / name, repository)
        git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
            self.output_of(*git, *arguments)

        self.url = repository.as_uri()
        self.project = self.scratch / "outside"
        self.main = self.project / "src" / "main.rs"
        self.program = self.scratch / "target" / "debug" / "outside"
        self.main.parent.mkdir(parents=True)
        shutil.copy(CRATE / "examples" / "quickstart.rs", self.main)
        (self.project / "Cargo.toml").write_text(
            '[package]\nname = "outside"\nversion = "0.1.0"\nedition = "2021"\n'
        )
        self.assertIsNone(self.cargo("add", "--git", self.url, "gpumem"))

    def cargo(self, *arguments, **variables):
        """None, or the complaint."""
        alone = {
            "CARGO_HOME": str(self.scratch / "cargo"),
            "CARGO_TARGET_DIR": str(self.scratch / "target"),
            "CARGO_NET_OFFLINE": "false",
            "DOCS_RS": "",
            "GPUMEM_LIB_DIR": "",
            "GPUMEM_LINK": "",
            "PKG_CONFIG_PATH": "",
            "PKG_CONFIG_LIBDIR": str(self.scratch),
        }
        settings = os.environ | alone | variables
        result = subprocess.run(
            ["cargo", *arguments], capture_output=True, text=True, cwd=self.project, env=settings
        )
        return result.stderr if result.returncode != 0 else None

    def build(self, **variables):
        return self.cargo("build", **variables)

    def run_program(self, library_path=""):
        return self.output_of(self.program, GPUMEM_DRIVER="sim", LD_LIBRARY_PATH=library_path)

    def path_with_tools(self):
        tools = self.scratch / "tools"
        tools.mkdir()
        (tools / "meson").symlink_to(os.environ["GPUMEM_MESON"])
        (tools / "nvcc").symlink_to(os.environ["GPUMEM_NVCC"])
        return f"{tools}{os.pathsep}{os.environ['PATH']}"

    def test_with_no_library_it_says_what_to_do_and_given_the_tools_builds_one(self):
        bare = path_without_nvcc(self.scratch)
        self.assertIsNone(self.cargo("check", PATH=bare))
        self.assertIsNone(self.cargo("doc", PATH=bare))
        self.assertRegex(
            self.build(PATH=bare),
            "(?s)cannot find libgpumem.*no nvcc.*Meson.*GPUMEM_LIB_DIR=.*PKG_CONFIG_PATH=",
        )

        # The one build of the library, which the debug profile leaves unoptimised. It needs no
        # zlib.h, so this one stops whatever includes it.
        (self.scratch / "zlib.h").write_text("#error this machine has no zlib.h")
        tools = {"PATH": self.path_with_tools(), "CPATH": str(self.scratch)}
        self.assertIsNone(self.build(**tools))
        self.assertIn(f"[{self.scratch}/target/", self.output_of("readelf", "-d", self.program))
        self.assertEqual(self.run_program(), "[1.0, 2.0, 0.5, 0.5]\n")

        (library,) = self.scratch.glob("target/debug/build/*/out/meson/src/libgpumem.so.1")
        built_at = library.stat().st_mtime_ns
        self.main.write_text(RESCUE)
        self.assertIsNone(self.build(**tools))
        self.assertEqual(self.run_program(), "[1, 2, 3]\n")
        self.assertEqual(library.stat().st_mtime_ns, built_at)

    def test_a_pod_type_goes_in_and_nothing_else_does(self):
        copies = [path for folder in DEBIAN_CRATES for path in folder.glob("bytemuck-1*")]
        if not copies:
            self.assertFalse(os.environ.get("GPUMEM_REQUIRE_RUST"), "bytemuck is missing")
            self.skipTest("the package librust-bytemuck-dev is missing")
        # Cargo would ask the registry about the optional dependencies of a crate in the workspace.
        bytemuck = shutil.copytree(copies[0], self.scratch / "bytemuck")
        self.assertIsNone(self.cargo("add", "--path", bytemuck))
        self.main.write_text(POD)
        library = {"GPUMEM_LIB_DIR": str(LIBRARIES)}
        self.assertIn("pod_wrapper", self.build(**library))

        self.assertIsNone(self.cargo("add", "--git", self.url, "gpumem", "--features=bytemuck"))
        self.assertIsNone(self.build(**library))
        self.assertEqual(
            self.run_program(), "[Half(1), Half(771)] [Half(4), Half(771)] [Both(3), Both(3)]\n"
        )
        self.main.write_text(POD.replace("Argument::from(values[0])", "Argument::from(Pod('a'))"))
        self.assertIn("E0277", self.cargo("check", **library))

    def test_an_installed_library_is_found_in_each_way_and_preferred(self):
        self.addCleanup(os.environ.update, PATH=os.environ["PATH"])
        os.environ["PATH"] = self.path_with_tools()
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
        self.assertEqual(list(self.scratch.glob("target/debug/build/*/out/meson")), [])


if __name__ == "__main__":
    unittest.main()
