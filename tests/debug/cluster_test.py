#!/usr/bin/python3
"""inject --all and clear from the command line, and what an operator's tools then show."""

import concurrent.futures
import itertools
import json
import os
import re
import signal
import subprocess
import unittest

from debug_case import ENDLESS, PATIENCE, PINGPONG, DebugCase, softverbs, status
from rig.processes import SOFTVERBS, on_device, run

WATCH = ["stdbuf", "-oL", "ibv_asyncwatch"]
PORT = "/sys/class/infiniband/soft0/ports/1"
FROM_PYTHON = """
import ctypes, pyverbs.device
context = pyverbs.device.Context(name="soft0")
control = ctypes.CDLL(None).softverbs_control
number = control(b"inject --all port-down")
print(number, context.query_port(1).state)
print(control(b"clear --all %d" % number), context.query_port(1).state)
"""


def rules():
    return {pid: [fault["rule"] for fault in entry["faults"]] for pid, entry in status().items()}


def rdma(*words, options=()):
    return json.loads(run([*on_device(*options), "rdma", "-j", *words]))


class ClusterCase(DebugCase):
    def watcher(self, *options):
        process = self.start(WATCH, *options)
        self.await_entry(process)
        return process

    def inject(self, *words):
        result = softverbs("inject", *words)
        self.assertEqual(result.returncode, 0, result.stderr)
        return int(result.stdout)

    def clear(self, *words):
        result = softverbs("clear", *words)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "", ""))


class Control(ClusterCase):
    def test_a_rule_for_all_reaches_every_host_and_latecomers(self):
        first, second = self.watcher(), self.watcher("--addr", "127.0.0.2")
        number = self.inject("--all", "drop:p=0.5")
        late = self.watcher("--fault", "corrupt")
        self.assertEqual(rules(), {first.pid: ["drop:p=0.5"], second.pid: ["drop:p=0.5"],
                                   late.pid: ["drop:p=0.5", "corrupt"]})
        self.assertIn(f"drop:p=0.5: struck 0 (number {number}, for all, active)",
                      softverbs("status").stdout)
        self.clear(second.pid, number)
        self.inject("--all", "delay")
        self.assertEqual(rules()[second.pid], ["delay"])
        self.clear(number)
        self.assertEqual(rules()[late.pid], ["corrupt", "delay"])
        self.clear("--all")
        self.assertFalse(any(rules().values()))

    def test_no_rule_outlives_its_processes(self):
        self.assert_refused(softverbs("inject", "--all", "drop"), "no running process", "--fault")
        first = self.watcher()
        self.inject("--all", "port-down")
        os.kill(first.pid, signal.SIGKILL)
        first.wait_until(lambda: first.status() is not None, "its end", PATIENCE)
        self.assertEqual(self.await_entry(self.watcher())["faults"], [])
        self.assertEqual(run([*on_device(), "cat", f"{PORT}/state"]), "4: ACTIVE\n")

    def test_a_stopped_process_follows_when_it_continues(self):
        self.watcher()
        stopped = self.watcher()
        os.kill(stopped.pid, signal.SIGSTOP)
        self.assertIn(f"pid {stopped.pid} is stopped",
                      softverbs("inject", "--all", "port-down").stderr)
        os.kill(stopped.pid, signal.SIGCONT)
        stopped.wait_until(lambda: "PORT_ERR" in stopped.output(), "the event", PATIENCE)

    def test_a_killed_inject_changes_all_or_none(self):
        watchers = [self.watcher() for _ in range(3)]
        outcomes = set()
        for call, nth in itertools.product(("sendmsg", "write"), range(1, 11)):
            kill = ["strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={nth}"]
            subprocess.run([*kill, SOFTVERBS, "inject", "--all", "drop;delay"],
                           capture_output=True, timeout=PATIENCE)
            listed = rules()
            held = {tuple(listed[watcher.pid]) for watcher in watchers}
            self.assertIn(held, [{()}, {("drop", "delay")}])
            outcomes |= held
            self.clear("--all")
        self.assertEqual(len(outcomes), 2)

    def test_commands_at_once_get_numbers_of_their_own(self):
        watcher = self.watcher()
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            numbers = pool.map(lambda nth: self.inject("--all", f"drop:nth={nth}"), range(1, 17))
        self.assertEqual(sorted(numbers), list(range(1, 17)))
        self.assertEqual(len(rules()[watcher.pid]), 16)

    def test_what_names_nothing_is_refused_and_changes_nothing(self):
        first, second = self.watcher("--devices", "2"), self.watcher("--devices", "2")
        self.inject(first.pid, "drop")
        self.inject(second.pid, "delay")
        before = rules()
        for target in ("--all", first.pid):
            self.assert_refused(softverbs("inject", target, "corrupt;drop:dev=soft2"),
                                "soft0, soft1")
            self.assert_refused(softverbs("inject", target, "drop:peer=1.2.3"), "IPv4 or IPv6")
            self.assert_refused(softverbs("clear", target, 99999), "no rule 99999", "are 1 ")
        self.assert_refused(softverbs("clear", 1), "more than one thing")
        self.assert_refused(softverbs("clear", "one"), "[PID|--all] [NUMBER]")
        self.assert_refused(softverbs("run", "--fault", "drop:dev=x", "--", "true"), "takes soft0")
        self.assertEqual(rules(), before)

    def test_python_needs_only_ctypes(self):
        self.assertRegex(run([*on_device("--log", "quiet"), "/usr/bin/python3", "-c", FROM_PYTHON]),
                         r"\A1 1\n0 4\n\Z")


class Tools(ClusterCase):
    def states(self, *options):
        return (run([*on_device(*options), "cat", f"{PORT}/state"]).split()[-1],
                rdma("link", options=options)[0]["state"],
                re.search(r"State: (\w+)", run([*on_device(*options), "ibstat"]))[1].upper(),
                re.search(r"PORT_(\w+)", run([*on_device(*options), "ibv_devinfo"]))[1])

    def test_a_port_is_down_for_every_tool(self):
        self.assertEqual(self.states("--fault", "port-down", "--log", "quiet"), ("DOWN",) * 4)
        self.watcher()
        self.inject("--all", "port-down")
        self.assertEqual(self.states(), ("DOWN",) * 4)
        self.clear()
        self.assertEqual(self.states(), ("ACTIVE",) * 4)

    def test_a_removed_device_is_in_no_list(self):
        options = ("--devices", "2", "--log", "quiet")
        self.watcher(*options)
        self.inject("--all", "device-removal:dev=soft1")
        self.assertEqual([device["ifname"] for device in rdma("dev", options=options)], ["soft0"])
        self.assertEqual(run([*on_device(*options), "ls", "/sys/class/infiniband"]), "soft0\n")
        self.assertNotIn("soft1", run([*on_device(*options), "ibv_devices"]))

    def test_rdma_resource_and_statistic_show_a_running_pair(self):
        server = self.start_server([*PINGPONG, *ENDLESS, "-e"])
        client = self.start([*PINGPONG, *ENDLESS, "-e", "127.0.0.1"])
        self.watcher("--addr", "127.0.0.2")
        ours, = self.await_entry(client, lambda entry: any(
            qp["received_messages"] for qp in entry["qps"]))["qps"]
        summary, = rdma("resource")
        self.assertEqual([summary[kind] for kind in ("ctx", "pd", "cq", "qp", "mr", "cm_id")],
                         [2, 2, 2, 2, 2, 0])
        qps = {qp["pid"]: qp for qp in rdma("resource", "show", "qp")}
        self.assertEqual([qps[client.pid][key] for key in "lqpn rqpn type state comm".split()],
                         [ours["qp_num"], qps[server.pid]["lqpn"], "RC", "RTS", "ibv_rc_pingpong"])
        self.assertEqual(len(rdma("resource", "show", "qp", "link", "soft0/1", "lqpn",
                                  str(ours["qp_num"]))), 1)
        self.assertEqual([mr["mrlen"] for mr in rdma("resource", "show", "mr")], [4096, 4096])
        for kind in ("pd", "cq", "ctx"):
            self.assertEqual({entry["pid"] for entry in rdma("resource", "show", kind)}, set(qps))
        self.assertGreater(rdma("statistic", "show")[0]["sent_pkts"], 0)

    def test_rdma_resource_lists_thousands_of_qps_and_a_listener(self):
        self.start_server(["rping", "-s", "-a", "127.0.0.1", "-p", "7174"])
        listener, = rdma("resource", "show", "cm_id")
        self.assertEqual((listener["state"], listener["src-addr"]), ("LISTEN", "127.0.0.1:7174"))
        crowd = ["ib_write_bw", "-x", "0", "-q", "3000", "-s", "8", "-D", "600"]
        self.start_server(crowd)
        client = self.start([*crowd, "127.0.0.1"])
        self.await_entry(client, lambda entry: len(entry["qps"]) == 3000)
        self.assertEqual(len(rdma("resource", "show", "qp", "pid", str(client.pid))), 3000)


class Mount(DebugCase):
    def unpreloaded(self, script, *options, before=()):
        return subprocess.run([*before, *on_device("--mount", *options), "env", "-u", "LD_PRELOAD",
                               "sh", "-c", script], capture_output=True, text=True,
                              timeout=PATIENCE)

    def test_a_program_without_the_hooks_finds_the_view_and_all_else(self):
        script = (f"ls /sys/class/infiniband /dev/infiniband; cat {PORT}/state "
                  f"{PORT}/counters/link_downed /sys/class/infiniband/soft1/device/vendor "
                  "/sys/class/infiniband_verbs/uverbs1/ibdev;"
                  "test -c /dev/infiniband/uverbs0 && id -u")
        result = self.unpreloaded(script, "--devices", "2")
        self.assertEqual((result.stdout, result.stderr),
                         (run([*on_device("--devices", "2"), "sh", "-c", script]), ""))
        rest = ("ls /sys/class /sys/devices/system/cpu /dev | grep -Ev 'infiniband|pci_bus|misc';"
                "head -c 4 /dev/zero | wc -c; python3 -c 'import os; print(len(os.openpty()))'")
        self.assertEqual(self.unpreloaded(rest).stdout, run(["sh", "-c", rest]))

    def test_verbs_work_between_a_mounted_process_and_another(self):
        self.start_server([*PINGPONG])
        self.assertIn("1000 iters", run([*on_device("--mount"), *PINGPONG, "127.0.0.1"]))

    def test_forbidden_namespaces_are_explained(self):
        forbid = ["unshare", "-Ur", "sh", "-c",
                  'echo 0 >/proc/sys/user/max_mnt_namespaces; exec "$@"', "sh"]
        self.assert_refused(self.unpreloaded("echo ran", before=forbid), "--mount", "sysctl",
                            "leave --mount out")


if __name__ == "__main__":
    unittest.main(verbosity=2)
