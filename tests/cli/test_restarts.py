"""`gpumem run` as a parent: restarts, signals, the terminal and what a command leaves behind."""

import os
import pty
import signal
import subprocess
import sys
import termios
import time
import unittest
from pathlib import Path

from tool import RUN_FAILED, WRONG_INPUT, ToolTest, run_tool

TOOL = os.environ["GPUMEM_TOOL"]
# It reports each signal, and fails when its input gives it a line.
LISTENER = """
import os, signal, sys
for name in sys.argv[1:]:
    signal.signal(getattr(signal, name), lambda *_, name=name: os.write(1, f"{name}\\n".encode()))
os.write(1, f"{os.getpid()}\\n".encode())
sys.exit(bool(sys.stdin.readline()))
"""
# Makes its standard input the terminal of a new session, and becomes the tool.
IN_SESSION = """
import fcntl, os, sys, termios
os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


def state_of(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


class Restarts(ToolTest):
    def run_script(self, script, *options):
        result = run_tool("run", *options, "--", "sh", "-c", f"ulimit -c 0; {script}")
        return result.returncode, result.stdout.decode().split(), result.stderr.decode()

    def test_any_failure_is_restarted_and_the_last_ending_is_passed_on(self):
        for ending, status, words in (
            ("exit 3", 3, "exited with status 3"),
            ("kill -KILL $$", -9, "was ended by signal 9 (Killed)"),
            ("kill -SEGV $$", -11, "was ended by signal 11 (Segmentation fault)"),
            ("kill -TERM $$", -15, "was ended by signal 15 (Terminated)"),
        ):
            errors = "".join(f"gpumem: the command {words}; restart {n} of 2\n" for n in (1, 2))
            result = self.run_script(f"echo $GPUMEM_RESTART_COUNT; {ending}", "--restarts=2")
            self.assertEqual(result, (status, ["0", "1", "2"], errors))

    def test_a_clean_exit_and_an_interrupt_are_not_restarted(self):
        script = "echo $GPUMEM_RESTART_COUNT; test $GPUMEM_RESTART_COUNT = 1"
        self.assertEqual(self.run_script(script, "--restarts", "5")[:2], (0, ["0", "1"]))
        interrupt = "import signal; signal.signal(2, signal.SIG_DFL); signal.raise_signal(2)"
        result = run_tool("run", "--restarts", "5", sys.executable, "-c", interrupt)
        self.assertEqual((result.returncode, result.stderr), (-signal.SIGINT, b""))

    def test_a_command_that_cannot_start_is_not_restarted(self):
        result = run_tool("run", "--restarts", "3", "no-such-program")
        self.assert_fails(result, 127)
        self.assertEqual(len(result.stderr.splitlines()), 1)

    def test_orphans_are_dead_before_a_restart_and_are_left_alone_otherwise(self):
        file = self.scratch / "orphan"
        orphan = f"setsid sh -c 'sleep 60 & echo $! >{file}; wait' >/dev/null 2>&1 &"
        start = f"{orphan} until test -s {file}; do sleep 0.01; done"
        script = f"if test -s {file}; then ! kill -0 $(cat {file}); else {start}; exit 1; fi"
        self.assertEqual(self.run_script(script, "--restarts", "1")[0], 0)
        file.unlink()
        self.assertEqual(self.run_script(script)[0], 1)
        self.assertNotEqual(state_of(int(file.read_text())), "Z")
        os.kill(int(file.read_text()), signal.SIGKILL)

    def test_the_children_of_the_shell_that_became_the_keeper_are_spared(self):
        script = 'sleep 60 >/dev/null 2>&1 & echo $!; exec "$0" run --restarts 1 false'
        earlier = int(subprocess.run(["sh", "-c", script, TOOL], capture_output=True).stdout)
        self.assertNotEqual(state_of(earlier), "Z")
        os.kill(earlier, signal.SIGKILL)

    def test_the_command_inherits_limits_signals_and_descriptors_unchanged(self):
        prepare = (
            "import os, resource, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]);"
            "resource.setrlimit(resource.RLIMIT_NOFILE, (200, 400)); os.dup2(0, 9);"
            "os.execv(sys.argv[1], sys.argv[1:])"
        )
        show = (
            "import os, resource, signal as s; print(resource.getrlimit(resource.RLIMIT_NOFILE),"
            "s.getsignal(s.SIGCHLD), s.pthread_sigmask(s.SIG_BLOCK, []), os.listdir('/dev/fd'))"
        )
        direct, below = (
            subprocess.check_output(
                [sys.executable, "-c", prepare, *between, sys.executable, "-c", show], input=b""
            )
            for between in ([], [TOOL, "run"])
        )
        self.assertEqual(below, direct)

    def test_wrong_options_are_refused_before_the_command_runs(self):
        (self.scratch / "file").touch()
        for words, status, phrase in (
            (["--restarts", "-1"], WRONG_INPUT, "'-1' is not a count"),
            (["--restarts", "--"], WRONG_INPUT, "is not a count"),
            (["--save", "--"], WRONG_INPUT, "missing folder"),
            (["--save="], WRONG_INPUT, "missing folder"),
            (["--save", self.scratch / "file"], RUN_FAILED, "cannot make the folder"),
            (["--save", "/proc"], RUN_FAILED, "cannot write"),
        ):
            self.assert_fails(run_tool("run", *words, "echo", "ran"), status, phrase)


class Signals(ToolTest):
    def start(self, *names, prefix=(), stdin=subprocess.PIPE, **options):
        command = [*prefix, TOOL, "run", "--restarts", "3", sys.executable, "-c", LISTENER, *names]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, stdin=stdin, **pipes, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process, int(process.stdout.readline())

    def wait_for_state(self, process_id, is_wanted):
        give_up = time.monotonic() + 30
        while not is_wanted(state_of(process_id)):
            self.assertLess(time.monotonic(), give_up)
            time.sleep(0.005)

    def test_a_request_to_stop_is_passed_on_and_ends_the_restarts(self):
        for name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT"):
            number = getattr(signal, name)
            process, _ = self.start(name, prefix=["env", f"--default-signal={number.value}"])
            process.send_signal(number)
            self.assertEqual(process.stdout.readline(), f"{name}\n".encode())
            self.assertEqual(process.communicate(b"\n"), (b"", b""))
            self.assertEqual(process.returncode, 1)

    def test_other_signals_and_ignored_ones_are_passed_on_and_end_nothing(self):
        process, _ = self.start("SIGUSR1", "SIGHUP", prefix=["env", "--ignore-signal=HUP"])
        for name in ("SIGUSR1", "SIGHUP"):
            process.send_signal(getattr(signal, name))
            self.assertEqual(process.stdout.readline(), f"{name}\n".encode())
        self.assertIn(b"restart 1 of 3", process.communicate(b"\n")[1])
        self.assertEqual(process.returncode, 0)

    def test_the_command_dies_with_its_keeper(self):
        process, command = self.start()
        process.kill()
        self.wait_for_state(command, lambda state: state == "Z")

    def test_both_stop_and_go_on_together(self):
        process, command = self.start(preexec_fn=os.setpgrp)
        for number, is_stopped in ((signal.SIGTSTP, True), (signal.SIGCONT, False)):
            os.kill(process.pid, number)
            for each in (process.pid, command):
                self.wait_for_state(each, lambda state, wanted=is_stopped: (state == "T") == wanted)
        process.communicate(b"")
        self.assertEqual(process.returncode, 0)

    def test_ctrl_c_comes_once_and_is_not_restarted(self):
        keyboard, terminal = pty.openpty()
        for end in (keyboard, terminal):
            self.addCleanup(os.close, end)
        prefix = ["env", "--default-signal=INT", sys.executable, "-c", IN_SESSION]
        process, _ = self.start("SIGINT", "SIGUSR1", prefix=prefix, stdin=terminal)
        # Held back, the keeper would send its copy when the command has dealt with the first.
        process.send_signal(signal.SIGSTOP)
        self.wait_for_state(process.pid, lambda state: state == "T")
        os.write(keyboard, termios.tcgetattr(terminal)[6][termios.VINTR])
        self.assertEqual(process.stdout.readline(), b"SIGINT\n")
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.stdout.readline(), b"SIGUSR1\n")
        os.write(keyboard, b"\n")
        self.assertEqual(process.communicate(), (b"", b""))
        self.assertEqual(process.returncode, 1)


if __name__ == "__main__":
    unittest.main()
