#!/usr/bin/python3
"""Programs that load the library late, or run under a debugger, a sanitizer or a JVM."""

import itertools
import signal
import tempfile
import unittest
from pathlib import Path

from rig.processes import BUILD_DIR, Process, on_device, run, run_pair

SOURCES = Path(__file__).parent
PROGRAMS = BUILD_DIR / "tests/stacks"
LOOPBACK = str(PROGRAMS / "loopback")
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full",
            "--errors-for-leak-kinds=definite", "--fair-sched=yes"]
DEADLINE = 120


def on_softverbs(*argv):
    return run([*on_device(), *argv], DEADLINE)


def run_to_failure(*argv):
    with Process([*on_device(), "prlimit", "--core=0", *argv]) as process:
        process.wait_until(lambda: process.status() is not None, "the program to end", DEADLINE)
        return process.status(), process.output()


class Runtimes(unittest.TestCase):
    def build_with(self, compiler, sanitizer):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        program = f"{directory.name}/loopback"
        run([compiler, f"-fsanitize={sanitizer}", "-g", "-o", program, f"{SOURCES}/loopback.c",
             f"{SOURCES}/loopback_main.c", "-libverbs"], DEADLINE)
        return program

    def test_dlopen_finds_the_device_under_both_names(self):
        for name in ("libibverbs.so.1", "libibverbs.so"):
            with self.subTest(name):
                self.assertEqual(on_softverbs(f"{PROGRAMS}/late_binding", name), "soft0\nsoft0\n")

    def test_a_programs_own_crash_is_still_a_crash(self):
        status, output = run_to_failure(LOOPBACK, "unmapped", "crash")
        self.assertIn("done: unmapped", output)
        self.assertEqual(status, 128 + signal.SIGSEGV)

    def test_gdb_stops_in_a_verb_and_goes_on(self):
        commands = ["set breakpoint pending on", "break ibv_modify_qp", "run", "backtrace",
                    "delete", "continue"]
        output = on_softverbs("gdb", "--batch", "--nx", "-iex=set debuginfod enabled off",
                              *(f"-ex={command}" for command in commands),
                              "--args", LOOPBACK, "write")
        self.assertRegex(output, r"(?s)#0 +ibv_modify_qp .* in main ")
        self.assertRegex(output, r"(?s)done: write.*exited normally")

    def test_valgrind_finds_no_fault_in_verbs(self):
        self.assertEqual(on_softverbs(*VALGRIND, LOOPBACK, "write"), "done: write\n")

    def test_valgrind_finds_no_fault_in_a_connection(self):
        rping = [*on_device(), *VALGRIND, "--leak-check=no", "rping", "-a127.0.0.1", "-V", "-C3"]
        _, client = run_pair([*rping, "-s"], [*rping, "-c", "-v"], DEADLINE)
        self.assertIn("rdma-ping-2", client)

    def test_sanitizers_report_the_programs_fault_and_none_of_the_devices(self):
        for compiler, sanitizer in itertools.product(("gcc", "clang"), ("address", "thread")):
            with self.subTest(compiler=compiler, sanitizer=sanitizer):
                program = self.build_with(compiler, sanitizer)
                self.assertNotIn("Sanitizer", on_softverbs(program, "reuse", "unmapped"))
                status, output = run_to_failure(program, "write", "crash")
                self.assertRegex(output, r"(?s)done: write.*Sanitizer: SEGV")
                self.assertNotEqual(status, 0)

    def test_a_jvm_and_the_device_each_get_their_own_faults(self):
        output = on_softverbs("java", "-XX:-UsePerfData", f"{SOURCES}/Loopback.java",
                              f"{PROGRAMS}/libloopback_jni.so")
        self.assertRegex(output, r"(?s)caught 11\n.*done\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
