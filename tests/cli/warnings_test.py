#!/usr/bin/python3
"""softverbs run warns of what would otherwise be lost in silence: the device, or an option."""

import os
import re
import shutil
import struct
import unittest
from pathlib import Path

from command import CommandTest
from rig.hosts import NOBODY, as_ordinary_user, copy_for_everyone

CAP_IPC_LOCK = 14
REVISION_2, EFFECTIVE = 0x02000000, 1
# Says whether the device is there, so that each warning is checked against what the loader did.
PROBE = """#include <stdio.h>
#include <unistd.h>
int main(void) { puts(access("/sys/class/infiniband/soft0", F_OK) ? "absent" : "present"); }
"""


class Unreachable(CommandTest):
    def setUp(self):
        super().setUp()
        (self.scratch / "prefix").mkdir()
        self.command = copy_for_everyone(self.scratch / "prefix")
        self.scratch.chmod(0o755)

    def probe(self, *flags):
        self.succeeded(self.execute("cc", "-xc", "-", "-o", "probe", *flags, stdin=PROBE))
        (self.scratch / "probe").chmod(0o755)
        return self.scratch / "probe"

    def privileged_probe(self):
        if "setpriv" not in as_ordinary_user() or os.statvfs(self.scratch).f_flag & os.ST_NOSUID:
            self.skipTest("this takes root, and a file system that honours setuid")
        return self.probe()

    def assert_outcome(self, argv, cause, before=(), **variables):
        result = self.execute(*before, self.command, "run", "--", *argv, **variables)
        if cause:
            self.assertEqual((result.returncode, result.stdout), (0, "absent\n"))
            self.assertRegex(result.stderr, r"\Asoftverbs: \S*probe will not see the device: "
                             rf"it {cause}[^\n]*\n\Z")
        else:
            self.assertEqual(self.succeeded(result), "present\n")

    def test_a_static_program(self):
        for flag in ["-static", "-static-pie"]:
            with self.subTest(flag):
                self.assert_outcome([self.probe(flag)], "is linked statically")
        self.succeeded(self.softverbs("run", "--log", "quiet", "./probe"))

    def test_the_program_is_found_on_the_path_and_behind_scripts(self):
        probe = self.probe("-static")
        for name, interpreter in [("inner", probe), ("outer", self.scratch / "inner")]:
            (self.scratch / name).write_text(f"#! {interpreter} -x\n")
            (self.scratch / name).chmod(0o755)
        for path in [f"/absent:{self.scratch}", "/absent:"]:
            self.assert_outcome(["outer"], "is linked statically", PATH=path)

    def test_the_loader_is_not_taken_for_a_static_program(self):
        probe = self.probe()
        loader = re.search(r"^\s*(/\S+) \(", self.succeeded(self.execute("ldd", probe)), re.M)[1]
        self.assert_outcome([loader, probe], None)

    def test_setuid_and_setgid(self):
        probe = self.privileged_probe()
        for mode, cause in [(0o4755, "is setuid"), (0o4711, "is setuid"), (0o2755, "is setgid")]:
            with self.subTest(oct(mode)):
                probe.chmod(mode)
                self.assert_outcome([probe], cause, as_ordinary_user())
                self.assert_outcome([probe], None)
                self.assert_outcome([probe], None, [*as_ordinary_user(), "setpriv", "--nnp"])
        os.chown(probe, NOBODY, NOBODY)
        probe.chmod(0o4755)
        self.assert_outcome([probe], "is setuid")

    def test_file_capabilities(self):
        probe = self.privileged_probe()
        for flags, permitted, inheritable, cause in [
            (EFFECTIVE, 1 << CAP_IPC_LOCK, 0, "has file capabilities"),
            (0, 1 << CAP_IPC_LOCK, 0, "has file capabilities"),
            (0, 0, 1 << CAP_IPC_LOCK, None),
        ]:
            with self.subTest(flags=flags, permitted=permitted):
                os.setxattr(probe, "security.capability",
                            struct.pack("<5I", REVISION_2 | flags, permitted, inheritable, 0, 0))
                self.assert_outcome([probe], cause, as_ordinary_user())
                self.assert_outcome([probe], None)

    def test_another_c_library(self):
        probe = self.probe("-Wl,--dynamic-linker=/absent/ld-musl-x86_64.so.1")
        self.assertIn("it is linked with musl", self.softverbs("run", probe).stderr)

    def test_another_architecture(self):
        program = Path(shutil.copy("/bin/true", self.scratch))
        with program.open("r+b") as elf:
            elf.seek(18)
            elf.write(b"\xfe\xfe")
        self.assertIn("another architecture", self.softverbs("run", program).stderr)

    def test_a_script_that_is_its_own_interpreter_ends(self):
        script = self.scratch / "loop"
        script.write_text(f"#!{script}\n")
        script.chmod(0o755)
        self.assert_refused(self.softverbs("run", script), "cannot run", status=126)


class Repeated(CommandTest):
    def test_the_last_value_counts_and_the_loss_is_told(self):
        result = self.softverbs("run", "--name", "a", "--seed=1", "--name=b", "--seed=2",
                                "ls", "/sys/class/infiniband")
        self.assertEqual((result.returncode, result.stdout), (0, "b\n"))
        self.assertEqual(result.stderr.splitlines(), [
            "softverbs: --name takes one value, so 'b' replaces 'a'",
            "softverbs: --seed takes one value, so '2' replaces '1'"])

    def test_nothing_is_said_where_nothing_is_lost(self):
        self.shell("true", "--name=a", "--name=a", "--no-shm", "--no-shm", "--set=max_qp=8",
                   "--set=max_cq=8", SOFTVERBS_NAME="b")


if __name__ == "__main__":
    unittest.main(verbosity=2)
