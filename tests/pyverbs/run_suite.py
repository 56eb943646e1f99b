#!/usr/bin/python3
"""Runs the vendor-neutral part of rdma-core's pyverbs suite, as Debian ships it, on the device.

It fails if a test fails, if too few pass, or if one skips that needs nothing the device lacks.
Arguments name the tests to run instead, as in test_qp.QPTest; no minimum applies then.
"""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PACKAGE = "python3-pyverbs"
SUITE = Path("usr/share/doc/rdma-core/tests")
MINIMUM_PASSES = 146
VENDOR_SPECIFIC = re.compile(r"test_(mlx5|efa|mana|cuda)")
# Raw-packet QPs, flow steering, RSS and dma-buf are out of scope. Huge pages are the host's.
MAY_SKIP = re.compile(r"_raw_qp|\.test_flow\.|\.test_rss_|DmaBuf|_huge_")


def find_suite(scratch):
    """Minimal images leave /usr/share/doc out when they install a package; unpack it again."""
    if ("/" / SUITE / "run_tests.py").exists():
        return "/" / SUITE
    cache = Path(os.environ["SV_BUILD_DIR"], PACKAGE)
    archives = sorted(cache.glob("*.deb"))
    if not archives:
        sys.exit(f"/{SUITE} is missing; run `apt-get download {PACKAGE}` in {cache}")
    subprocess.run(["dpkg-deb", "--extract", archives[-1], scratch / "package"], check=True)
    return scratch / "package" / SUITE


def unpack(source, destination):
    destination.mkdir()
    for path in source.glob("*.py"):
        (destination / path.name).write_bytes(path.read_bytes())
    for path in source.glob("*.py.gz"):
        (destination / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    for path in destination.glob("test_*.py"):
        if VENDOR_SPECIFIC.match(path.name):
            path.unlink()


def run_suite(directory, names):
    sys.path[:0] = [str(directory.parent), str(directory)]
    sys.argv[1:] = ["--dev", "soft0"]
    import tests
    tests.parser.parse_args()
    loader = unittest.defaultTestLoader
    suite = loader.loadTestsFromNames(names, tests) if names else loader.loadTestsFromModule(tests)
    return unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(suite)


def main():
    names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        unpack(find_suite(scratch), scratch / "tests")
        result = run_suite(scratch / "tests", names)

    failed = len(result.failures) + len(result.errors)
    passed = result.testsRun - len(result.skipped) - failed
    wrongly_skipped = [(test, why) for test, why in result.skipped
                       if not MAY_SKIP.search(test.id())]
    for test, why in wrongly_skipped:
        print(f"must not skip: {test.id()}: {why}")
    print(f"{passed} passed, {failed} failed, {len(result.skipped)} skipped")
    if not names and passed < MINIMUM_PASSES:
        print(f"at least {MINIMUM_PASSES} must pass")
        return 1
    return 1 if failed or wrongly_skipped else 0


if __name__ == "__main__":
    sys.exit(main())
