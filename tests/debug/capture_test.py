#!/usr/bin/python3
"""--pcap, judged by tshark."""

import collections
import contextlib
import os
import shlex
import signal
import struct
import subprocess
import sys
import time
import unittest

from debug_case import ENDLESS, PATIENCE, PINGPONG, DebugCase, softverbs
from rig.processes import Process, on_device, run_pair

Frame = collections.namedtuple("Frame", "opcode qp psn source info complaint")
FIELDS = ["infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn", "ip.src",
          "_ws.col.Info", "_ws.malformed"]
SEND_FIRST, SEND_MIDDLE, SEND_LAST, ACK = "0", "1", "2", "17"
TEN_EXCHANGES = [*PINGPONG, "-e", "-n", "10", "-s", "4096", "-m", "1024"]
BOTH_LINKS = [[], ["--no-shm"]]
FILE_HEADER, RECORD_HEADER = 24, 16

# Takes a writer's turn at the file, as src/tap/capture.c does, and keeps it until it is killed.
HOLDER = """import fcntl, os, signal, sys
fcntl.lockf(os.open(sys.argv[1], os.O_RDWR), fcntl.LOCK_EX, os.getpid(), 3 << 61)
print("holding", flush=True)
signal.pause()"""


def count_longer_than(path, size):
    data, offset, count = path.read_bytes(), FILE_HEADER, 0
    while offset < len(data):
        captured, = struct.unpack_from("=I", data, offset + 8)
        count += captured > size
        offset += RECORD_HEADER + captured
    return count


def is_whole(path):
    data, offset = path.read_bytes(), FILE_HEADER
    while offset + RECORD_HEADER <= len(data):
        offset += RECORD_HEADER + struct.unpack_from("=I", data, offset + 8)[0]
    return offset == len(data)


class Capture(DebugCase):
    def setUp(self):
        super().setUp()
        self.file = self.scratch / "a capture.pcap"
        self.pcap = ["--pcap", str(self.file)]

    def frames(self):
        """Every frame, each of which must be RoCE and well formed."""
        result = subprocess.run(["tshark", "-n", "-r", self.file, "-T", "fields",
                                 *[f"-e{field}" for field in FIELDS]],
                                capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(result.returncode, 0, result.stderr)
        frames = [Frame(*line.split("\t")) for line in result.stdout.splitlines()]
        self.assertEqual([frame for frame in frames if frame.complaint or not frame.opcode], [])
        return frames

    def run_pair(self, command, server_options, client_options, address="127.0.0.1"):
        return run_pair([*on_device(*server_options), *command],
                        [*on_device(*client_options), *command, address])

    def assert_ten_exchanges_once(self, exactly):
        """A loaded network may time out and send again, which shared memory never does."""
        frames = self.frames()
        sends = [frame for frame in frames if frame.opcode != ACK]
        self.assertEqual(collections.Counter(frame.opcode for frame in set(sends)),
                         {SEND_FIRST: 20, SEND_MIDDLE: 40, SEND_LAST: 20})
        self.assertLess(len(sends), 81 if exactly else 120)
        self.assertEqual(frames[0].opcode, SEND_FIRST)
        self.assertIn(ACK, [frame.opcode for frame in frames])

    def test_each_packet_appears_once_whoever_captures(self):
        other = ["--pcap", str(self.scratch / "other.pcap")]
        for link in BOTH_LINKS:
            for server, client in [(self.pcap, self.pcap), (self.pcap, []), (other, self.pcap)]:
                with self.subTest(link=link, server=server, client=client):
                    self.run_pair(TEN_EXCHANGES, link + server, link + client)
                    self.assert_ten_exchanges_once(exactly=not link)

    def test_a_process_tree_shares_one_file_across_hosts(self):
        server, client = [shlex.join([*on_device("--addr", address), *TEN_EXCHANGES])
                          for address in ["127.0.0.2", "127.0.0.3"]]
        script = f"cd /; {server} & until ss -ltn | grep -q :18515; do sleep 0.05; done; " \
                 f"{client} 127.0.0.1; wait $!"
        self.start(["sh", "-ec", script], *self.pcap).finish(PATIENCE)
        self.assert_ten_exchanges_once(exactly=False)
        self.assertEqual({frame.source for frame in self.frames()}, {"127.0.0.2", "127.0.0.3"})

    def test_every_kind_of_traffic_decodes(self):
        few = ["-x", "0", "-F", "-n", "5"]
        for command, sign in [(["ib_write_bw", *few, "-s", "100001"], "RDMA Write Middle"),
                              (["ib_read_bw", *few, "-s", "100001"], "Read Response Last"),
                              (["ib_atomic_bw", *few], "Atomic Acknowledge"),
                              (["ib_send_bw", *few, "-c", "UC"], "UC Send First"),
                              (["ibv_ud_pingpong", "-g", "0", "-e", "-n", "5"], "UD Send Only")]:
            with self.subTest(command[0]):
                self.run_pair(command, self.pcap, [])
                self.assertIn(sign, " ".join(frame.info for frame in self.frames()))

    def test_the_connection_manager_is_captured(self):
        for link in BOTH_LINKS:
            rping = [*on_device(*link, *self.pcap), "rping", "-a", "127.0.0.1", "-C", "2"]
            run_pair([*rping, "-s"], [*rping, "-c"])
            messages = [frame.info for frame in self.frames() if frame.info.startswith("CM: ")]
            self.assertEqual(messages[:3],
                             ["CM: ConnectRequest", "CM: ConnectReply", "CM: ReadyToUse"])

    def test_faults_show_as_the_link_carried_them(self):
        self.run_pair(TEN_EXCHANGES, [], [*self.pcap, "--fault", "drop:nth=2"])
        frames = self.frames()
        first = int(frames[0].psn)
        self.assertEqual([(int(frame.psn) - first) % 2**24 for frame in frames[:3]], [0, 2, 3])

    def test_it_is_whole_after_its_writers_are_killed(self):
        command = [*PINGPONG, "-e", "-s", "1000000", *ENDLESS]
        for _ in range(5):
            pair = [self.start_server(command, *self.pcap),
                    self.start([*command, "127.0.0.1"], *self.pcap)]
            pair[1].wait_until(lambda: self.file.stat().st_size > 10**6, "traffic", PATIENCE)
            for process in pair:
                os.killpg(process.pid, signal.SIGKILL)
            for process in pair:
                process.wait_until(process.status, "its end", PATIENCE)
            deadline = time.monotonic() + PATIENCE
            while not is_whole(self.file):
                self.assertLess(time.monotonic(), deadline)

    def test_64_writers_lose_nothing(self):
        commands = [[*PINGPONG, "-e", "-n", "100", "-s", "1024", "-p", 20000 + pair]
                    for pair in range(32)]
        servers = [self.start(command, *self.pcap) for command in commands]
        for server in servers:
            server.wait_until(server.is_listening, "the server to listen", PATIENCE)
        clients = [self.start([*command, "127.0.0.1"], *self.pcap) for command in commands]
        for process in servers + clients:
            self.assertNotIn("softverbs:", process.finish(PATIENCE))
        self.assertEqual(count_longer_than(self.file, 1024), 64 * 100)

    @contextlib.contextmanager
    def turn_held(self):
        with Process([sys.executable, "-c", HOLDER, str(self.file)]) as holder:
            holder.wait_until(lambda: "holding" in holder.output(), "the turn", PATIENCE)
            yield holder

    def test_a_slow_writer_is_waited_for(self):
        server = self.start_server(TEN_EXCHANGES, *self.pcap)
        with self.turn_held():
            client = self.start([*TEN_EXCHANGES, "127.0.0.1"])
            time.sleep(2.5)
            self.assertIsNone(server.status())
        client.finish(PATIENCE)
        self.assertNotIn("softverbs:", server.finish(PATIENCE))
        self.assert_ten_exchanges_once(exactly=True)

    def test_packets_are_kept_while_a_writer_is_stopped(self):
        rping = ["rping", "-a", "127.0.0.1", "-C", "2", "-S", "1000"]
        server = self.start_server([*rping, "-s", "-P"], *self.pcap)
        with self.turn_held() as holder:
            os.kill(holder.pid, signal.SIGSTOP)
            self.start([*rping, "-c"]).finish(PATIENCE)
            self.assertIn("a stopped process holds the capture", server.output())
            self.assertEqual(self.file.stat().st_size, FILE_HEADER)
        self.start([*rping, "-c"]).finish(PATIENCE)
        self.assertEqual([frame.info for frame in self.frames()].count("CM: ReadyToUse"), 2)

    def test_half_a_record_is_cut_off(self):
        command = [*PINGPONG, "-e", "-n", "10", "-s", "4096", "-m", "1024"]
        server = self.start_server(command, *self.pcap)
        with self.file.open("ab") as file:
            file.write(struct.pack("=IIII", 0, 0, 1000, 1000) + bytes(100))
            file.flush()
            self.start([*command, "127.0.0.1"]).finish(PATIENCE)
            server.finish(PATIENCE)
            self.assert_ten_exchanges_once(exactly=True)

    def test_a_full_disk_stops_the_capture_with_one_message(self):
        limited = [*on_device(*self.pcap), "prlimit", "--fsize=3000000", *PINGPONG, "-e"]
        output = "".join(run_pair(limited, [*limited, "127.0.0.1"]))
        self.assertEqual(output.count("softverbs:"), 1, output)
        self.assertIn("capturing stops", output)
        self.assertGreater(len(self.frames()), 1000)

    def test_a_disk_that_is_full_from_the_start(self):
        output = self.run_pair(TEN_EXCHANGES, [], ["--pcap", "/dev/full"])[1]
        self.assertEqual(output.count("softverbs:"), 1, output)
        self.assertIn("No space left on device", output)

    def test_a_wrong_file_is_refused(self):
        os.mkfifo(self.scratch / "pipe")
        for name, cause in [("missing/x.pcap", "No such file"), (".", "Is a directory"),
                            ("pipe", "not a pipe")]:
            self.assert_refused(softverbs("run", "--pcap", self.scratch / name, "--", "echo"),
                                "--pcap", cause)

    def test_a_wrong_rule_leaves_an_earlier_capture_alone(self):
        self.file.write_text("precious")
        self.assert_refused(softverbs("run", *self.pcap, "--fault", "drip", "--", "echo"))
        self.assertEqual(self.file.read_text(), "precious")


if __name__ == "__main__":
    unittest.main()
