#!/usr/bin/python3
"""`softverbs test` on the bugs in bugs/, which are rebuilt from public reports."""

import re
import shlex
import subprocess
import unittest

from rig.processes import BUILD_DIR, SOFTVERBS, SOURCE_DIR

# The finding or the quirk that must be named.
CAUSES = {
    "abandoned-read": "destination-changed|late-data|late-start|long-stall",
    "completion-after-destroy": "stale-completions",
    "failed-wc-opcode": "failed-wc-garbage",
    "gid-index-0": "link-local-gid",
    "memlock": "memlock",
    "missed-cq-event": "lost-wakeup|completion-before-arming",
    "missing-fence": "missing-fence",
    "notify-on-other-qp": "qp-passes-qp|late-start|long-stall",
    "post-after-destroy": "use-after-destroy",
    "read-before-completion": "late-data|buffer-garbage|late-start|long-stall",
    "receive-after-accept": "late-receive",
    "relaxed-flag": "relaxed-ordering",
    "send-buffer-reuse": "buffer-changed",
    "send-queue-overflow": "exact-depths",
    "short-cq": "cq-too-small",
    "stale-registration": "stale-region",
    "too-many-reads": "read-depth-disagrees",
}


def softverbs(*arguments):
    return subprocess.run([SOFTVERBS, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, timeout=120, cwd=BUILD_DIR / "tests/strict")


class Bugs(unittest.TestCase):
    def test_every_program_has_a_cause(self):
        self.assertEqual({path.stem for path in SOURCE_DIR.glob("tests/strict/bugs/*.c")},
                         set(CAUSES))

    def test_the_bug_fails_with_its_cause_and_replays(self):
        for name, cause in CAUSES.items():
            with self.subTest(name):
                result = softverbs("test", "--", f"./{name}", "bug")
                self.assertEqual(result.returncode, 1, result.stdout)
                self.assertRegex(result.stdout, rf"(?m)^  ({cause})\b")
                line = re.search(r"(?m)^replay: softverbs (.*)", result.stdout)[1]
                # A loaded machine can lose this race by itself, and no seed repeats that.
                if name == "abandoned-read" and "--strict" not in line:
                    continue
                replays = (softverbs(*shlex.split(line)) for _ in range(5))
                self.assertTrue(any(replay.returncode or "softverbs: check: " in replay.stdout
                                    for replay in replays), line)

    def test_the_fix_passes(self):
        for name in CAUSES:
            with self.subTest(name):
                result = softverbs("test", "--", f"./{name}", "fixed")
                self.assertEqual(result.returncode, 0, result.stdout)


if __name__ == "__main__":
    unittest.main(verbosity=2)
