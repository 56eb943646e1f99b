#!/usr/bin/python3
"""The man page and the bash completion agree with the command."""

import re
import unittest

from rig.processes import BUILD_DIR, SOFTVERBS, SOURCE_DIR, run

COMPLETE = """source "$1"; shift
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _softverbs; echo "${COMPREPLY[*]}"
"""


def complete(*words):
    script = f"{SOURCE_DIR}/packaging/softverbs.bash"
    return run(["bash", "-c", COMPLETE, "bash", script, SOFTVERBS, *words]).split()


def options_in(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


class Help(unittest.TestCase):
    def setUp(self):
        self.help = run([SOFTVERBS, "--help"])
        self.commands = set(re.findall(r"^  softverbs ([a-z]+)", self.help, re.MULTILINE))

    def test_the_man_page_has_every_command_and_option_and_no_other(self):
        page = run(["env", "LC_ALL=C", "MANWIDTH=200", "MANROFFOPT=-rHY=0", "man", "--warnings",
                    "--local-file", f"{BUILD_DIR}/packaging/softverbs.1"])
        self.assertNotIn("warning:", page)
        self.assertEqual(options_in(page), options_in(self.help))
        synopsis = page[page.index("SYNOPSIS"):page.index("DESCRIPTION")]
        self.assertEqual(set(re.findall(r"softverbs ([a-z]+)", synopsis)), self.commands)

    def test_commands_and_options_complete(self):
        self.assertEqual(set(complete("")), self.commands | {"--help", "--version"})
        self.assertEqual(complete("run", "--check", "--lo"), ["--log", "--log-file"])
        self.assertEqual(complete("status", "--j"), ["--json"])

    def test_values_complete(self):
        self.assertEqual(complete("run", "--log", "t"), ["trace"])
        self.assertEqual(complete("run", "--log", "=", "t"), ["trace"])
        self.assertEqual(complete("run", "--strict", "=", "memlock,small-m"),
                         ["memlock,small-mtu"])
        self.assertIn("lo", complete("run", "--netdev", "l"))
        self.assertEqual(complete("inject", "1", "dr"), ["drop"])

    def test_the_program_completes_after_the_options(self):
        self.assertIn("rping", complete("run", "--set", "max_qp", "=", "8", "rpin"))
        self.assertIn("rping", complete("run", "--", "rpin"))
        self.assertEqual(complete("run", "rping", "--lo"), [])


if __name__ == "__main__":
    unittest.main(verbosity=2)
