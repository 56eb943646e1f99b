"""What the tests of status, inject and capture share."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

from rig.processes import SOFTVERBS, Process, on_device

PATIENCE = 60
PINGPONG = ["ibv_rc_pingpong", "-g", "0"]
ENDLESS = ["-n", "2000000000"]


def softverbs(*arguments):
    return subprocess.run([SOFTVERBS, *map(str, arguments)], capture_output=True, text=True,
                          timeout=PATIENCE)


def status():
    """The entry of each process, by pid."""
    result = softverbs("status", "--json")
    assert (result.returncode, result.stderr) == (0, ""), result
    return {process["pid"]: process for process in json.loads(result.stdout)["processes"]}


class DebugCase(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def start(self, command, *options):
        """Runs a command on the device until the test ends."""
        process = Process([*on_device(*map(str, options)), *map(str, command)])
        self.addCleanup(process.__exit__)
        return process

    def start_server(self, command, *options):
        server = self.start(command, *options)
        server.wait_until(server.is_listening, "the server to listen", PATIENCE)
        return server

    def await_entry(self, process, condition=lambda entry: True):
        """The first entry that `status` gives for the process and that meets the condition."""
        entries = []

        def is_met():
            entries.append(status().get(process.pid))
            return entries[-1] is not None and condition(entries[-1])

        process.wait_until(is_met, "its status", PATIENCE)
        return entries[-1]

    def assert_refused(self, result, *words):
        self.assertNotEqual(result.returncode, 0)
        self.assertEqual(result.stdout, "")
        self.assertRegex(result.stderr, r"\Asoftverbs: [^\n]+\n\Z")
        for word in words:
            self.assertIn(word, result.stderr)
