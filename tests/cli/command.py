"""What the tests of the softverbs command share."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from rig.hosts import have_namespaces
from rig.processes import SOFTVERBS

DEVICE = "/sys/class/infiniband/soft0"
needs_namespaces = unittest.skipUnless(have_namespaces(), "namespaces are forbidden here")


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name).resolve()
        (self.scratch / "runtime").mkdir()

    def execute(self, *argv, stdin="", **variables):
        """Runs any command in the scratch directory, which also holds the runtime folder."""
        environment = {**os.environ, "XDG_RUNTIME_DIR": str(self.scratch / "runtime"),
                       "LC_ALL": "C", **variables}
        return subprocess.run([str(word) for word in argv], env=environment, cwd=self.scratch,
                              input=stdin, capture_output=True, text=True, timeout=100)

    def softverbs(self, *arguments, **keywords):
        return self.execute(SOFTVERBS, *arguments, **keywords)

    def succeeded(self, result):
        """The output of a command that must have ended well and said nothing on stderr."""
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return result.stdout

    def shell(self, script, *options, **keywords):
        """The output of a script under `softverbs run`."""
        return self.succeeded(self.softverbs("run", *options, "--", "bash", "-ec", script,
                                             **keywords))

    def in_namespaces(self, script):
        """Runs a script, in which $SOFTVERBS is the command, with its own network and mounts."""
        return self.execute("unshare", "--net", "--mount", "bash", "-ec", script,
                            SOFTVERBS=SOFTVERBS)

    def assert_refused(self, result, *words, status=2):
        """The command gave one line with all the words, and started no program."""
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertRegex(result.stderr, r"\Asoftverbs: [^\n]+\n\Z")
        for word in words:
            self.assertIn(word, result.stderr)
