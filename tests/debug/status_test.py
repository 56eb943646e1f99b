#!/usr/bin/python3
"""softverbs status and inject, the counters in sysfs, and run's checks of fault rules."""

import json
import os
import re
import shutil
import signal
import unittest

from debug_case import ENDLESS, PATIENCE, PINGPONG, DebugCase, softverbs, status
from rig.processes import SOFTVERBS, Process, on_device, run, run_pair

PORT = "/sys/class/infiniband/soft0/ports/1"


def is_sending(entry):
    return entry["qps"] and entry["qps"][0]["per_second"]["sent_messages"] > 0


def counter(name):
    return int(run([*on_device(), "cat", f"{PORT}/{name}"]))


class Status(DebugCase):
    def start_pair(self, *options):
        command = [*PINGPONG, "-e", *ENDLESS]
        server = self.start_server(command, *options)
        client = self.start([*command, "127.0.0.1"], *options)
        self.await_entry(client, is_sending)
        return server, client

    def test_a_busy_pair_is_described(self):
        for options, link in [([], "shm"), (["--no-shm"], "udp")]:
            with self.subTest(link):
                server, client = self.start_pair(*options)
                ours, theirs = self.await_entry(client, is_sending), self.await_entry(server)
                qp, = ours["qps"]
                self.assertEqual((ours["name"], ours["state"]), ("ibv_rc_pingpong", "running"))
                self.assertEqual((qp["type"], qp["state"], qp["max_receives"], qp["last_error"]),
                                 ("RC", "RTS", 512, None))
                self.assertEqual(qp["peer"], {"qp_num": theirs["qps"][0]["qp_num"],
                                              "address": "127.0.0.1", "link": link})
                self.assertEqual(qp["sent_bytes"], 4096 * qp["sent_messages"])
                self.assertEqual([cq["handle"] for cq in ours["cqs"]], [qp["send_cq"]])
                self.assertEqual([region["length"] for region in ours["regions"]], [4096])
                self.assertRegex(softverbs("status").stdout,
                                 rf"pid {client.pid} \(ibv_rc_pingpong\).*\n.*\n"
                                 rf" +{qp['qp_num']:#08x} +RC +RTS ")
                self.doCleanups()

    def test_a_stopped_process_is_marked_and_its_hung_peer_answers(self):
        server, client = self.start_pair()
        os.kill(server.pid, signal.SIGSTOP)
        entry = self.await_entry(server, lambda entry: entry["state"] == "stopped")
        self.assertEqual(entry["name"], "ibv_rc_pingpong")
        self.assertEqual(self.await_entry(client)["qps"][0]["state"], "RTS")
        self.assertIn(f"pid {server.pid} (ibv_rc_pingpong): stopped", softverbs("status").stdout)
        self.assert_refused(softverbs("inject", server.pid, "drop"), "stopped")
        os.kill(server.pid, signal.SIGCONT)
        self.assertEqual(self.await_entry(server, is_sending)["faults"], [])

    def test_the_last_error_is_shown(self):
        server = self.start_server(["ib_write_bw", "-x", "0"])
        client = self.start(["ib_write_bw", "-x", "0", "-D", "600", "127.0.0.1"])
        self.await_entry(client, is_sending)
        os.kill(client.pid, signal.SIGSTOP)  # Or it would fail too, and end the server.
        self.assertEqual(softverbs("inject", server.pid, "qp-fatal").returncode, 0)
        qp, = self.await_entry(server)["qps"]
        self.assertEqual((qp["state"], qp["last_error"]["cause"]), ("ERR", "injected"))
        self.assertRegex(softverbs("status").stdout, "last error: .*qp-fatal")

    def test_listeners_are_shown_on_every_host(self):
        for address in ["127.0.0.2", "127.0.0.3"]:
            server = self.start_server(["rping", "-s", "-a", address, "-p", 7174],
                                       "--addr", address)
            listener, = self.await_entry(server, lambda entry: entry["listeners"])["listeners"]
            self.assertEqual(listener["address"], f"{address}:7174")
        self.assertEqual(softverbs("status").stdout.count(":7174"), 2)

    def test_a_hostile_name_stays_text(self):
        program = self.scratch / os.fsdecode(b'a"\\\x1b[2J\n)\xff\xc3\xa9')
        shutil.copy(shutil.which("ibv_asyncwatch"), program)
        entry = self.await_entry(self.start([program]))
        self.assertEqual(entry["name"], 'a"\\\x1b[2J\n)\ufffd\xe9')
        self.assertIn('(a"\\\\x1b[2J\\x0a)', softverbs("status").stdout)

    def test_watch_follows_processes_as_they_come(self):
        with Process([SOFTVERBS, "status", "--watch", "--json"]) as watch:
            watch.wait_until(lambda: "\n" in watch.output(), "a first picture", PATIENCE)
            later = self.start(["ibv_asyncwatch"])
            watch.wait_until(lambda: f'"pid":{later.pid},' in watch.output(), "it", PATIENCE)
            self.assertIn("processes", json.loads(watch.output().splitlines()[0]))

    def test_inject_reaches_a_process_that_has_no_qp(self):
        watcher = self.start(["stdbuf", "-oL", "ibv_asyncwatch"])
        self.await_entry(watcher)
        self.assertEqual(softverbs("inject", watcher.pid, "port-down:for=10ms").returncode, 0)
        watcher.wait_until(lambda: re.search("(?s)PORT_ERR.*PORT_ACTIVE", watcher.output()),
                           "both events", PATIENCE)
        self.assertEqual(status()[watcher.pid]["faults"],
                         [{"rule": "port-down:for=10ms", "strikes": 1, "number": 1, "all": False,
                           "state": "expired"}])

    def test_injected_loss_shows_as_retries(self):
        _, client = self.start_pair()
        number = self.await_entry(client)["qps"][0]["qp_num"]
        result = softverbs("inject", client.pid, f"drop:qp={number:#x},opcode=SEND,nth=2")
        self.assertRegex(result.stderr, r"seed \d+")
        self.await_entry(client, lambda entry: entry["qps"][0]["retries"] and is_sending(entry))
        self.assert_refused(softverbs("inject", client.pid, f"drop:qp={number ^ 1:#x}"), "no QP")

    def test_wrong_pids_and_rules_are_refused(self):
        self.assert_refused(softverbs("inject", "12x", "drop"), "'12x' is not a pid")
        self.assert_refused(softverbs("inject", 2**31 - 1, "drop"), "no process")
        self.assert_refused(softverbs("inject", os.getpid(), "drop"), "does not have the device")
        self.assert_refused(softverbs("inject", os.getpid(), "drip"), "unknown kind", "drop")
        self.assert_refused(softverbs("inject", os.getpid()), "PID RULE")
        self.assert_refused(softverbs("status", "--jsno"), "--jsno", "--json")
        self.assert_refused(softverbs("run", "--fault", "drop:p=2", "--", "echo", "started"),
                            "'drop:p=2'", "from 0 to 1")

    def test_the_printed_seed_is_the_programs(self):
        for options in [[], ["--seed", "42"]]:
            result = softverbs("run", "--fault", "drop:p=0.1", *options, "--",
                               "printenv", "SOFTVERBS_SEED")
            self.assertIn(f"--seed {int(result.stdout)} ", result.stderr)
        self.assertEqual(result.stdout, "42\n")

    def test_counters_include_ended_and_running_processes(self):
        command = [*on_device(), *PINGPONG, "-e", "-n", "100", "-s", "4096", "-m", "1024"]
        packets, words = counter("hw_counters/sent_pkts"), counter("counters/port_rcv_data")
        run_pair(command, [*command, "127.0.0.1"])
        self.assertGreaterEqual(counter("hw_counters/sent_pkts") - packets, 2 * 100 * 4)
        self.assertGreaterEqual(counter("counters/port_rcv_data") - words, 2 * 100 * 1024)
        packets = counter("counters/port_xmit_packets")
        self.start_pair()
        self.assertGreater(counter("counters/port_xmit_packets"), packets)

    def test_counters_are_found_by_relative_paths(self):
        run_pair([*on_device(), *PINGPONG], [*on_device(), *PINGPONG, "127.0.0.1"])
        output = run([*on_device(), "sh", "-c", f"cd {PORT} && cat hw_counters/sent_p*"])
        self.assertEqual(int(output), counter("hw_counters/sent_pkts"))
        self.assertGreater(int(output), 0)


class Probing(DebugCase):
    def test_ucx_and_libfabric_probe_in_silence(self):
        for command, sign in [(["ucx_info", "-d"], "rc_verbs"),
                              (["fi_info", "-p", "verbs"], "verbs")]:
            output = run([*on_device(), *command])
            self.assertIn(sign, output)
            self.assertNotIn("softverbs:", output)


if __name__ == "__main__":
    unittest.main()
