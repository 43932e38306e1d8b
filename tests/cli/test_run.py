"""`gpumem run`, over stand-ins for the frameworks and for gpumem's plug-ins."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path

from tool import WRONG_INPUT, ToolTest, run_tool

PACKAGE = Path(__file__).resolve().parents[2] / "bindings/python/gpumem"
TORCH = "import types\nversion = types.SimpleNamespace(cuda={cuda!r})\n"
CUPY = "from types import SimpleNamespace as Names\ncuda = Names(runtime=Names(is_hip={hip}))\n"
# As the real ones do, it takes a lock and then imports the framework.
PLUG_IN = """
    import threading
    lock = threading.Lock()
    def install():
        assert lock.acquire(blocking=False), "install was called from inside install"
        import {name}
        {name}.installs = getattr({name}, "installs", 0) + 1
        lock.release()
"""
SHOW = "import torch, cupy; print(vars(torch).get('installs'), vars(cupy).get('installs'))"


class Process(ToolTest):
    def test_the_programs_words_input_and_status_are_its_own(self):
        script = 'cat; printf "[%s]" "$@"; exit 7'
        for dashes in (["--"], []):
            words = ["sh", "-c", script, "sh", "--help", "a b", "", "--", "--no-frameworks"]
            result = run_tool("run", *dashes, *words, stdin=b"in")
            self.assertEqual(result.stdout, b"in[--help][a b][][--][--no-frameworks]")
            self.assertEqual((result.returncode, result.stderr), (7, b""))

    def test_a_signal_reaches_the_program_and_its_death_is_seen(self):
        command = [os.environ["GPUMEM_TOOL"], "run", "--", "cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            os.write(process.stdin.fileno(), b"ready\n")
            self.assertEqual(process.stdout.readline(), b"ready\n")
            process.terminate()
            self.assertEqual(process.wait(), -signal.SIGTERM)

    def test_the_program_has_the_terminal(self):
        ends = pty.openpty()
        for end in ends:
            self.addCleanup(os.close, end)
        command = [os.environ["GPUMEM_TOOL"], "run", "--", "sh", "-c", "test -t 0 && test -t 1"]
        self.assertEqual(subprocess.call(command, stdin=ends[1], stdout=ends[1]), 0)

    def test_a_program_that_cannot_start_gives_a_shells_status(self):
        (self.scratch / "data").touch()
        self.assert_fails(run_tool("run", "--", "no-such-program"), 127, "'no-such-program'")
        self.assert_fails(run_tool("run", "--", self.scratch / "data"), 126, "Permission denied")
        self.assert_fails(run_tool("run", "--", self.scratch), 126, "cannot run")

    def test_a_wrong_command_line_names_its_fault(self):
        for words in ([], ["--"], ["--no-frameworks"]):
            self.assert_fails(run_tool("run", *words), WRONG_INPUT, "missing program")
        self.assert_fails(run_tool("run", "--json", "true"), WRONG_INPUT, "unknown option '--json'")
        self.assertIn("gpumem run", self.output_of("run", "--help"))

    def test_the_path_gains_one_entry_however_deep_the_runs(self):
        tool, show = os.environ["GPUMEM_TOOL"], ["sh", "-c", 'printf %s "$PYTHONPATH"']
        for given, rest in (("", ""), ("a::b:", ":a::b:")):
            nested = self.output_of("run", tool, "run", *show, PYTHONPATH=given)
            self.assertEqual(nested, f"{PACKAGE}/_startup{rest}")
            undone = self.output_of("run", tool, "run", "--no-frameworks", *show, PYTHONPATH=given)
            self.assertEqual(undone, given)


class Frameworks(ToolTest):
    def setUp(self):
        super().setUp()
        self.write("torch/__init__.py", TORCH.format(cuda="13.0"))
        self.write("cupy/__init__.py", CUPY.format(hip=False))
        self.write("gpumem/__init__.py", "")
        for name in ("torch", "cupy"):
            self.write(f"gpumem/{name}.py", PLUG_IN.format(name=name))

    def write(self, name, code):
        file = self.scratch / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(code))
        return file

    def run_python(self, code, *options):
        script = self.write("program.py", code)
        result = run_tool(
            *("run", *options, "--", sys.executable, script),
            PYTHONPATH=str(self.scratch),
            PYTHONDONTWRITEBYTECODE="1",
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.decode(), result.stderr.decode()

    def test_each_is_installed_once_by_its_import(self):
        self.assertEqual(self.run_python(SHOW), ("1 1\n", ""))

    def test_an_option_leaves_them_alone(self):
        self.assertEqual(self.run_python(SHOW, "--no-frameworks"), ("None None\n", ""))

    def test_builds_that_are_not_for_cuda_are_left_alone(self):
        self.write("torch/__init__.py", TORCH.format(cuda=None))
        self.write("cupy/__init__.py", CUPY.format(hip=True))
        self.assertEqual(self.run_python(SHOW), ("None None\n", ""))

    def test_a_module_that_only_has_the_name_is_left_alone(self):
        self.write("torch/__init__.py", "")
        self.assertEqual(self.run_python(SHOW), ("None 1\n", ""))

    def test_every_python_below_is_covered(self):
        code = f"""
            import multiprocessing, subprocess, sys
            def show():
                {SHOW}
            if __name__ == "__main__":
                subprocess.run(["sh", "-c", '"$@"', "sh", sys.executable, "-c", {SHOW!r}])
                for method in ("spawn", "forkserver", "fork"):
                    child = multiprocessing.get_context(method).Process(target=show)
                    child.start()
                    child.join()
        """
        self.assertEqual(self.run_python(code), ("1 1\n" * 4, ""))

    def test_a_program_that_imports_neither_gets_one_module_and_its_own_path(self):
        code = "import sys; print(sorted({*sys.modules} - {'sitecustomize'}), sys.path)"
        plain, ours = self.run_python(code, "--no-frameworks"), self.run_python(code)
        self.assertEqual(ours[0].replace("'_gpumem_frameworks', ", ""), plain[0])

    def test_a_look_for_a_framework_does_not_hide_its_import_and_its_loader_stays(self):
        code = f"""
            import importlib.util, sys
            assert importlib.util.find_spec("torch").loader.is_package("torch")
            assert "gpumem" not in sys.modules
            {SHOW}
            print(type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__)
        """
        self.assertEqual(self.run_python(code), ("1 1\nSourceFileLoader SourceFileLoader\n", ""))

    def test_a_program_may_install_the_plug_ins_itself(self):
        code = f"import gpumem.torch, gpumem.cupy; gpumem.torch.install(); {SHOW}"
        self.assertEqual(self.run_python(code), ("1 1\n", ""))

    def test_a_frameworks_own_failure_reaches_the_program(self):
        self.write("torch/__init__.py", "raise ImportError('broken')")
        code = "try:\n import torch\nexcept ImportError as error:\n print(error)"
        self.assertEqual(self.run_python(code), ("broken\n", ""))

    def test_the_users_sitecustomize_runs_and_keeps_its_name(self):
        self.write("sitecustomize.py", "import torch\nmark = 'mine'")
        code = f"import sitecustomize; print(sitecustomize.mark); {SHOW}"
        self.assertEqual(self.run_python(code), ("mine\n1 1\n", ""))

    def test_a_sitecustomize_that_fails_is_reported_as_ever(self):
        self.write("sitecustomize.py", "import no_such_module")
        output, errors = self.run_python(SHOW)
        self.assertEqual(output, "1 1\n")
        self.assertEqual(errors, self.run_python(SHOW, "--no-frameworks")[1])
        self.assertIn("no_such_module", errors)

    def test_a_python_that_cannot_load_gpumem_says_so_only_at_a_frameworks_import(self):
        self.write("gpumem/__init__.py", "raise OSError('no library')")
        self.assertEqual(self.run_python("print('fine')"), ("fine\n", ""))
        self.assertEqual(
            self.run_python("import torch; print('fine')"),
            ("fine\n", "gpumem: PyTorch keeps its own allocator: OSError: no library\n"),
        )

    @unittest.skipIf(os.getenv("GPUMEM_IS_SANITIZED"), "Python cannot load a sanitized library")
    def test_a_python_without_the_package_gets_the_tools_own(self):
        for file in (self.scratch / "gpumem").iterdir():
            file.unlink()  # The empty folder stays, and is no package.
        code = """
            import sys
            sys.path[:] = [entry for entry in sys.path if "-packages" not in entry]
            import cupy, gpumem
            print(gpumem.__path__[0], gpumem._native.tool_path())
        """
        output, errors = self.run_python(code)
        self.assertEqual(output, f"{PACKAGE} {Path(os.environ['GPUMEM_TOOL']).resolve()}\n")
        self.assertIn("CuPy keeps its own allocator", errors)  # The stand-in is too thin for it.


if __name__ == "__main__":
    unittest.main()
