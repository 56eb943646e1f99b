#!/usr/bin/python3
"""Runs Debian's RDMA programs, unmodified, from the command lines in clients.tsv.

Each row has a network namespace of its own, and its server and client separate `run` commands.
A row passes if both succeed, the client prints what proves the transfer, and the device has
nothing to complain of.

ucx_perftest gets a terminal, /dev/ptmx, as its input: without one, Debian 13's expects mpirun.
"""

import argparse
import csv
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from rig.hosts import as_ordinary_user, copy_for_everyone, host
from rig.processes import Failure, on_device, run, run_pair

SKIPPED = 77
DEADLINE = 60
VARIABLES = ["DEV=soft0", "GID=0", "ADDR=127.0.0.1"]
# The device's warnings, and the pingpongs' word for corruption, after which they still exit 0.
COMPLAINT = re.compile(r"^softverbs: .*|^invalid data in page.*", re.MULTILINE)


def read_rows(selectors):
    with open(Path(__file__).with_name("clients.tsv"), newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    unknown = set(selectors) - {row[key] for row in rows for key in ("name", "group")}
    if unknown:
        sys.exit(f"no row or group is called {', '.join(sorted(unknown))}")
    return [row for row in rows if row["name"] in selectors or row["group"] in selectors]


def check_row(row, launcher):
    with host() as place, tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        shell = [*place.enter, *launcher, "env", *VARIABLES, "bash", "-c"]
        if row["server"] == "-":
            server, client = "", run([*shell, row["client"]], DEADLINE, directory)
        else:
            server, client = run_pair([*shell, row["server"]], [*shell, row["client"]], DEADLINE,
                                      directory, row["server_exits"] == "yes")
    outputs = f"The client:\n{client}\nThe server:\n{server}"
    if not re.search(row["client_prints"], client, re.MULTILINE):
        raise Failure(f"the client did not print /{row['client_prints']}/\n{outputs}")
    if complaint := COMPLAINT.search(outputs):
        raise Failure(f"unexpected: {complaint[0]}\n{outputs}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="ROW|GROUP")
    parser.add_argument("--root", action="store_true", help="run as root, not as an ordinary user")
    parser.add_argument("--option", action="append", default=[], help="an option of softverbs run")
    parser.add_argument("--without", action="append", default=[], metavar="ROW")
    args = parser.parse_args()
    if args.root and os.geteuid() != 0:
        print("skipped: not root, and user namespaces are forbidden")
        return SKIPPED

    rows = [row for row in read_rows(args.rows) if row["name"] not in args.without]
    failed = []
    with tempfile.TemporaryDirectory() as prefix:
        launcher = [] if args.root else as_ordinary_user()
        launcher += on_device(*args.option, command=copy_for_everyone(Path(prefix)))
        for row in rows:
            start = time.monotonic()
            try:
                check_row(row, launcher)
                print(f"ok      {row['name']} ({time.monotonic() - start:.1f} s)", flush=True)
            except Failure as failure:
                print(f"FAILED  {row['name']}: {failure}", flush=True)
                failed.append(row["name"])
    print(f"{len(rows) - len(failed)} of {len(rows)} rows passed", *failed, sep="\nfailed: ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
