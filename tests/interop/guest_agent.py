#!/usr/bin/python3
"""Runs in the guest, and starts there the programs that the host asks for through a directory.

The host writes N.job, a request in JSON, for N = 0, 1, 2... The agent answers with N.listening
once a client may connect, and with N.result when the program has ended or N.stop has appeared.
"""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))
from rig.processes import Process  # noqa: E402

POLL_SECONDS = 0.02


def publish(path, value):
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.rename(path)


def is_listening(process):
    if process.is_listening():
        return True
    ids = subprocess.run(["rdma", "resource", "show", "cm_id"], capture_output=True, text=True)
    return "state LISTEN" in ids.stdout


def serve(job):
    request = json.loads(job.read_text())
    announced = not request["server"]
    with Process(request["argv"]) as process:
        while process.status() is None and not job.with_suffix(".stop").exists():
            if not announced and is_listening(process):
                job.with_suffix(".listening").touch()
                announced = True
            time.sleep(POLL_SECONDS)
        result = {"status": process.status(), "output": process.output()}
    publish(job.with_suffix(".result"), result)


def main():
    directory = Path(sys.argv[1])
    (directory / "ready").touch()
    for number in itertools.count():
        job = directory / f"{number}.job"
        while not job.exists():
            time.sleep(POLL_SECONDS)
        serve(job)


if __name__ == "__main__":
    main()
