#!/usr/bin/python3
"""What `softverbs test` promises about any command."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from rig.processes import BUILD_DIR, SOFTVERBS, SOURCE_DIR

CARELESS = str(BUILD_DIR / "tests/strict/careless")


class Runner(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def softverbs(self, status, *arguments):
        result = subprocess.run([SOFTVERBS, *arguments], stdin=subprocess.DEVNULL,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                                timeout=120, cwd=self.scratch)
        self.assertEqual(result.returncode, status, result.stdout)
        return result.stdout

    def report(self, status, *arguments):
        self.softverbs(status, "test", "--report", "report.json", *arguments)
        return json.loads((self.scratch / "report.json").read_text())

    def test_a_correct_program_passes_eight_runs(self):
        report = self.report(0, CARELESS)
        self.assertEqual((report["version"], report["passed"]), (1, True))
        self.assertEqual([bool(run["quirks"]) for run in report["runs"]], [False] + [True] * 7)

    def test_a_leak_is_reported_and_passes(self):
        self.assertIn("PD", self.report(0, CARELESS, "leak")["leaks"][0]["text"])

    def test_a_finding_fails_however_its_process_ends(self):
        for fault in ("finding", "finding-killed", "finding-vanishing"):
            with self.subTest(fault):
                output = self.softverbs(1, "test", "sh", "-c", f"{CARELESS} {fault} 2>&-; true")
                self.assertRegex(output, r"cq-too-small: .*\n +at .*\(careless\.c:\d+\)")

    def test_a_finding_can_be_allowed(self):
        rules = self.scratch / "rules"
        rules.write_bytes("\ufeff# ours\r\n\r\n  CQ-too-small : in = careless # why\r\n".encode())
        self.softverbs(0, "test", "--runs", "2", "--allow-file", rules, CARELESS, "finding")
        self.softverbs(0, "test", "--runs", "2", "--allow", "cq-too-small", CARELESS, "finding")
        self.softverbs(1, "test", "--allow", "cq-too-small:in=libother", CARELESS, "finding")

    def test_a_hang_fails_with_the_status_of_each_process(self):
        output = self.softverbs(1, "test", "--timeout", "2", "--allow", "all", CARELESS, "hang")
        self.assertIn("still running after 2 s", output)
        self.assertRegex(output, r"0x[0-9a-f]+ +RC +RESET")

    def test_no_process_is_left_behind(self):
        self.softverbs(0, "test", "--runs", "1", "sh", "-c",
                       f"setsid sleep 100 & echo $! >pid; {CARELESS}")
        self.assertRaises(ProcessLookupError, os.kill, int((self.scratch / "pid").read_text()), 0)

    def test_text_stays_text(self):
        nasty = "<a href=\"x\">&'$(id)\\ \x1b[31m é"
        command = ["sh", "-c", 'printf %s "$0" >&2; printf %s "$0" >said; exit 3', nasty]
        report = self.report(1, "--junit", "junit.xml", *command)
        self.assertEqual((report["command"], report["runs"][0]["output"]), (command, nasty))
        case = ElementTree.parse(self.scratch / "junit.xml").find("testsuite/testcase")
        self.assertEqual(case.find("failure").get("message"), "exit status 3")
        self.assertIn(nasty[:20], case.find("system-out").text)
        (self.scratch / "said").unlink()
        replay = report["runs"][0]["replay"].replace("softverbs", shlex.quote(SOFTVERBS), 1)
        subprocess.run(["bash", "-c", replay], cwd=self.scratch, capture_output=True, timeout=60)
        self.assertEqual((self.scratch / "said").read_text(), nasty)

    def test_faults_that_never_struck_are_reported(self):
        rules = ["call:verb=ibv_alloc_pd", "drop:qp=@9"]
        report = self.report(1, "--fault", rules[0], "--fault", rules[1], CARELESS)
        self.assertEqual([(fault["rule"], fault["strikes"]) for fault in report["faults"]],
                         list(zip(rules, (1, 0))))

    def test_failing_each_call_finds_the_one_that_crashes(self):
        self.softverbs(0, "test", "--fail-calls", CARELESS)
        output = self.softverbs(1, "test", "--fail-calls", CARELESS, "unchecked")
        self.assertEqual(re.findall(r"(?m)^call \d+ of \d+ failed \((\w+)", output),
                         ["ibv_alloc_pd"])

    def test_bad_input_is_refused_before_the_program_starts(self):
        (self.scratch / "rules").write_text("leak\nno-such\n")
        for options, words in ((["--strict=no-such"], "late-start"),
                               (["--allow", "no-such"], "buffer-changed"),
                               (["--allow-file", "rules"], "line 2"),
                               (["--runs", "0"], "--runs"),
                               (["--report", "missing/report.json"], "missing/report.json"),
                               (["--junit", "."], "--junit")):
            with self.subTest(options):
                self.assertIn(words, self.softverbs(2, "test", *options, "touch", "started"))
                self.assertFalse((self.scratch / "started").exists())

    def test_a_log_file_has_the_time_and_the_pid(self):
        self.softverbs(99, "run", "--check", "--log-file", "log", CARELESS, "finding")
        self.assertRegex((self.scratch / "log").read_text(), r"^\d+\.\d{6} pid \d+ .*cq-too-small")

    def test_the_manual_lists_every_quirk_and_finding(self):
        manual = (SOURCE_DIR / "docs/testing.md").read_text()
        tables = "".join((SOURCE_DIR / "src" / name).read_text()
                         for name in ("config/quirk_table.h", "explain/finding_table.h"))
        self.assertEqual(set(re.findall(r"(?m)^\| `([a-z-]+)`\*? \|.*\|.*\|$", manual)),
                         set(re.findall(r'(?m)^(?:QUIRK|FINDING)\(\w+, "([a-z-]+)"', tables)))

    def test_the_shipped_rules_are_valid(self):
        rules = SOURCE_DIR / "src/config/suppressions.txt"
        self.softverbs(0, "run", "--allow-file", rules, "true")


if __name__ == "__main__":
    unittest.main(verbosity=2)
