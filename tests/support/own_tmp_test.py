#!/usr/bin/python3
"""scripts/own-tmp, under which every test runs."""

import sys
import tempfile
import unittest
from pathlib import Path

from rig.hosts import have_namespaces
from rig.processes import SOURCE_DIR, run

OWN_TMP = str(SOURCE_DIR / "scripts/own-tmp")


class OwnTmp(unittest.TestCase):
    def directory(self):
        directory = tempfile.TemporaryDirectory(dir="/tmp", prefix="own tmp")
        self.addCleanup(directory.cleanup)
        return Path(directory.name)

    def test_files_pass_neither_in_nor_out(self):
        outer = self.directory()
        run([OWN_TMP, "sh", "-ec", 'mkdir "$0"; touch "$0/inner"', str(outer)])
        self.assertEqual(list(outer.iterdir()), [])

    def test_a_checkout_and_a_build_under_tmp_stay_in_sight(self):
        source, build = self.directory() / "checkout", self.directory()
        source.mkdir()
        (source / "input").write_text("text")
        link = self.directory() / "link"
        link.symlink_to(build)
        run(["env", f"SV_SOURCE_DIR={source}", f"SV_BUILD_DIR={link}", OWN_TMP,
             "cp", f"{source}/input", f"{link}/output"])
        self.assertEqual((build / "output").read_text(), "text")


if __name__ == "__main__":
    if not have_namespaces():
        print("skipped: namespaces are forbidden here")
        sys.exit(77)
    unittest.main(verbosity=2)
