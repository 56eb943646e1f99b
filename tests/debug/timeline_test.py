#!/usr/bin/python3
"""--timeline: what it shows, and that it stays whole and bounded."""

import collections
import json
import os
import signal
import subprocess
import unittest

from debug_case import ENDLESS, PATIENCE, PINGPONG, DebugCase, softverbs
from rig.processes import BUILD_DIR, on_device, run

LIMIT = 64 << 20


class Timeline(DebugCase):
    def setUp(self):
        super().setUp()
        self.path = self.scratch / "run.json"
        self.record = ("--timeline", self.path)

    def events(self, **wanted):
        document = json.loads(self.path.read_text())
        self.assertEqual(document["otherData"]["version"], 1)
        return [event for event in document["traceEvents"] if wanted.items() <= event.items()]

    def run_pair(self, command, *options):
        server = self.start_server(command, *self.record, *options)
        client = self.start([*command, "127.0.0.1"], *self.record, *options)
        client.finish(PATIENCE)
        server.finish(PATIENCE)
        return server, client

    def test_requests_are_spans_and_messages_are_arrows(self):
        for link in ((), ("--no-shm",)):
            server, client = self.run_pair([*PINGPONG, "-n", "20"], *link)
            requests = self.events(cat="request")
            self.assertEqual(
                collections.Counter((e["pid"], e["name"], e["args"]["status"], e["args"]["bytes"])
                                    for e in requests),
                {(side.pid, name, "SUCCESS", 4096): 20 for side in (server, client)
                 for name in ("SEND", "RECV")})
            starts = {event["id"]: event for event in reversed(self.events(ph="s"))}
            ends = {event["id"]: event for event in self.events(ph="f")}
            self.assertEqual((len(starts), starts.keys()), (40, ends.keys()))
            for arrow, start in starts.items():
                self.assertNotEqual(start["pid"], ends[arrow]["pid"])
                self.assertLess(start["ts"], ends[arrow]["ts"])
            self.assertEqual([e["name"] for e in self.events(cat="state", pid=client.pid)],
                             ["INIT", "RTR", "RTS", "destroyed"])

    def test_pipelined_requests_never_overlap_on_a_named_track(self):
        self.run_pair(["ib_write_bw", "-x", "0", "-F", "-n", "500", "-s", "64", "-Q", "10"])
        names = {(e["pid"], e["tid"]): e["args"]["name"] for e in self.events(name="thread_name")}
        free_at = collections.defaultdict(float)
        for span in self.events(ph="X"):
            track = span["pid"], span["tid"]
            self.assertRegex(names[track], r"soft0 qp 0x\w+")
            self.assertGreaterEqual(span["ts"], free_at[track] - 0.002)
            free_at[track] = span["ts"] + span["dur"]
        outcomes = collections.Counter(e["args"]["status"] for e in self.events(cat="request"))
        self.assertEqual(outcomes, {"SUCCESS": 50, "unsignaled": 450})

    def test_faults_retries_and_failures_are_marked(self):
        odd = self.scratch / os.fsdecode(b'"\\\xff\n')
        odd.symlink_to(run(["which", PINGPONG[0]]).strip())
        self.start_server(PINGPONG, *self.record)
        client = self.start([odd, *PINGPONG[1:], "127.0.0.1"], *self.record,
                            "--fault", "drop:\tp=1")
        client.wait_until(lambda: client.status() is not None, "its failure", PATIENCE)
        self.assertIn('"\\\\xff\\x0a',
                      self.events(name="process_name", pid=client.pid)[0]["args"]["name"])
        self.assertEqual({e["name"] for e in self.events(cat="fault")}, {"drop:\\x09p=1"})
        self.assertEqual(self.events(cat="retry")[-1]["name"], "retry 7 of 7")
        self.assertRegex(self.events(cat="state", pid=client.pid)[-1]["name"], "ERR: no ACK")
        send, = self.events(name="SEND")
        self.assertEqual(send["args"]["status"], "RETRY_EXC_ERR")
        self.assertGreater(send["dur"], 7 * 67000)

    def test_it_is_bounded_and_whole_after_a_kill(self):
        server = self.start_server([*PINGPONG, *ENDLESS], *self.record)
        client = self.start([*PINGPONG, *ENDLESS, "127.0.0.1"], *self.record)
        client.wait_until(lambda: self.path.stat().st_size >= 48 << 20, "a full file", 4 * PATIENCE)
        self.assertEqual(softverbs("inject", client.pid, "duplicate:nth=1").returncode, 0)
        for side in (server, client):
            os.kill(side.pid, signal.SIGKILL)
        self.assertLess(self.path.stat().st_size, LIMIT)
        self.assertTrue(self.events(name="inject duplicate:nth=1"))

    def test_half_a_line_is_cut_off(self):
        holder = self.start(["ibv_asyncwatch"], *self.record)
        self.await_entry(holder)
        whole = self.path.read_bytes()
        for torn in (b",", b',\n{"ph":"i","name":"a},b'):
            self.path.write_bytes(whole.removesuffix(b"\n]}\n") + torn)
            holder.wait_until(lambda: self.path.read_bytes() == whole, "the mending", PATIENCE)

    def test_only_a_failed_test_keeps_its_timeline_and_capture(self):
        kept = self.scratch / "kept"
        program = BUILD_DIR / "tests/strict/notify-on-other-qp"
        self.assertEqual(softverbs("test", "--keep", kept, "--", program, "fixed").returncode, 0)
        self.assertEqual(list(kept.iterdir()), [])
        result = softverbs("test", "--keep", kept, "--", program, "bug")
        self.path, capture = sorted(kept.iterdir())
        self.assertEqual((result.returncode, capture.suffix), (1, ".pcap"))
        self.assertIn(str(self.path), result.stdout + result.stderr)
        self.assertTrue(self.events(cat="request"))

    def test_a_file_that_cannot_be_written_is_refused(self):
        self.assert_refused(softverbs("run", "--timeline", self.scratch, "--", "true"), "--time")
        self.assert_refused(softverbs("run", "--timeline", "/dev/stdout", "--", "true"), "a file")
        self.assert_refused(softverbs("run", *self.record, "--pcap", self.path, "--", "true"),
                            "same")

    def test_a_size_limit_ends_the_timeline_and_not_the_program(self):
        self.start_server([*PINGPONG, "-n", "9000"])
        result = subprocess.run(["prlimit", "--fsize=4000000", *on_device(*map(str, self.record)),
                                 *PINGPONG, "-n", "9000", "127.0.0.1"], capture_output=True,
                                text=True, timeout=PATIENCE)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("the timeline ends here: EFBIG", result.stderr)
        self.assertTrue(self.events(name="SEND"))


if __name__ == "__main__":
    unittest.main(verbosity=2)
