#!/usr/bin/python3
"""softverbs run: its options, its environment and its exit status."""

import os
import re
import signal
import unittest
from pathlib import Path

from command import DEVICE, SOFTVERBS, CommandTest, needs_namespaces
from rig.hosts import copy_for_everyone
from rig.processes import SOURCE_DIR

LIBRARY = Path(SOFTVERBS).resolve().parents[1] / "lib/softverbs/libibverbs.so"


class Usage(CommandTest):
    def test_help_and_the_manual_list_the_same_options(self):
        manual = (SOURCE_DIR / "docs/cli.md").read_text()
        documented = re.findall(r"^\| `(--[a-z-]+)[^|]*\| `SOFTVERBS_", manual, re.MULTILINE)
        for arguments in [["--help"], ["run", "--help"], ["doctor", "-h"]]:
            text = self.succeeded(self.softverbs(*arguments))
            self.assertEqual(re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE), documented)

    def test_version(self):
        for arguments in [["--version"], ["run", "--version"]]:
            self.assertRegex(self.succeeded(self.softverbs(*arguments)), r"^softverbs \d+\.\d+")

    def test_output_that_cannot_be_written_is_an_error(self):
        result = self.execute("sh", "-c", '"$0" --help >/dev/full', SOFTVERBS)
        self.assert_refused(result, "No space left", status=1)

    def test_a_wrong_command_line_gives_one_line(self):
        for arguments, words in [
            ([], "no command"),
            (["ib_write_bw"], "softverbs run -- PROGRAM"),
            (["--log", "info", "run"], "options follow their command"),
            (["run"], "no command to run"),
            (["run", "--log", "info", "--"], "no command to run"),
            (["run", "--bogus", "echo"], "unknown option '--bogus'"),
            (["run", "-xy", "echo"], "unknown option '-xy'"),
            (["run", "--name"], "--name needs a value"),
            (["run", "--pcap", "--", "echo"], "--pcap needs a value"),
            (["run", "--name=", "echo"], "--name needs a value"),
            (["run", "--check=1", "echo"], "--check takes no value"),
            (["run", "--log", "a\n\x1b[1m", "echo"], r"--log: 'a\x0a\x1b[1m'"),
            (["run", "--log-file", "absent/log", "echo"], "No such file or directory"),
            (["run", "--netdev", "absent0", "echo"], "no interface 'absent0'"),
            (["run", "--addr", "203.0.113.77", "echo"], "not an address of this host"),
            (["run", "--no-shm", "--set", "link_layer=InfiniBand", "echo"], "shared memory only"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(self.softverbs(*arguments), words)

    def test_a_wrong_variable_is_named(self):
        self.assert_refused(self.softverbs("run", "echo", SOFTVERBS_LOG="loud"), "SOFTVERBS_LOG")


class Command(CommandTest):
    def test_the_status_and_the_signal_are_the_commands(self):
        self.assertEqual(self.softverbs("run", "sh", "-c", "exit 42").returncode, 42)
        self.assertEqual(self.softverbs("run", "sh", "-c", "kill $$").returncode, -signal.SIGTERM)

    def test_the_command_takes_our_place(self):
        self.assertEqual(self.shell("echo $PPID"), f"{os.getpid()}\n")

    def test_arguments_and_input_pass_untouched(self):
        words = ["--log", "", "a  b", "--", "$HOME", "-h"]
        output = self.succeeded(self.softverbs("run", "printf", "[%s]", *words))
        self.assertEqual(output, "".join(f"[{word}]" for word in words))
        self.assertEqual(self.shell("cat", stdin="input"), "input")

    def test_no_descriptor_is_left_open(self):
        self.assertEqual(self.shell("exec ls /proc/self/fd", "--log-file", "log", "--no-shm"),
                         self.execute("ls", "/proc/self/fd").stdout)

    def test_a_command_that_cannot_start(self):
        script = self.scratch / "script"
        script.write_text("#!/absent/shell\n")
        self.assert_refused(self.softverbs("run", "absent-command"), "not found", status=127)
        self.assert_refused(self.softverbs("run", script), "Permission denied", status=126)
        script.chmod(0o755)
        self.assert_refused(self.softverbs("run", script), "interpreter", status=127)


class Environment(CommandTest):
    def test_a_flag_overrides_its_variable(self):
        listing = "ls /sys/class/infiniband"
        self.assertEqual(self.shell(listing, SOFTVERBS_NAME="a"), "a\n")
        self.assertEqual(self.shell(listing, "--name", "b", SOFTVERBS_NAME="a"), "b\n")
        self.assertEqual(self.shell("echo $SOFTVERBS_ADDR", "--netdev", "lo",
                                    SOFTVERBS_ADDR="203.0.113.77"), "\n")

    def test_a_relative_path_survives_a_change_of_directory(self):
        self.assertEqual(self.shell("echo $SOFTVERBS_LOG_FILE", "--log-file", "log"),
                         f"{self.scratch}/log\n")

    def test_the_users_preloads_stay_first(self):
        self.assertEqual(self.shell("echo $LD_PRELOAD", LD_PRELOAD="libm.so.6 libc.so.6"),
                         f"libm.so.6:libc.so.6:{LIBRARY}.1:{LIBRARY}\n")

    def test_asan_options_are_extended_unless_they_decide(self):
        for given, expected in [("a=1", "a=1:verify_asan_link_order=0"),
                                ("verify_asan_link_order=1", "verify_asan_link_order=1")]:
            self.assertEqual(self.shell("echo $ASAN_OPTIONS", ASAN_OPTIONS=given).strip(), expected)

    def test_ucx_gets_the_weak_fence_unless_the_user_chose(self):
        script = "echo $UCX_FENCE_MODE $UCX_WARN_UNUSED_ENV_VARS"
        self.assertEqual(self.shell(script), "weak n\n")
        self.assertEqual(self.shell(script, UCX_FENCE_MODE="strong"), "strong\n")
        self.assertEqual(self.shell(script, UCX_WARN_UNUSED_ENV_VARS="y"), "weak y\n")

    def test_a_nested_run_inherits_settings_and_preloads_once(self):
        output = self.succeeded(self.softverbs(
            "run", "--name", "outer", "--set", "max_qp=1", SOFTVERBS, "run", "--set", "max_cq=2",
            "printenv", "SOFTVERBS_NAME", "SOFTVERBS_SET", "LD_PRELOAD"))
        self.assertEqual(output.splitlines(),
                         ["outer", "max_qp=1;max_cq=2", f"{LIBRARY}.1:{LIBRARY}"])

    def test_it_may_be_installed_anywhere_and_linked_to(self):
        link = self.scratch / "link"
        link.symlink_to(copy_for_everyone(self.scratch / "my tools:$LIB"))
        for _ in range(2):
            self.assertEqual(self.succeeded(self.execute(link, "run", "cat", f"{DEVICE}/hca_type")),
                             "softverbs\n")

    def test_a_missing_library_is_reported(self):
        command = copy_for_everyone(self.scratch / "prefix")
        (self.scratch / "prefix/lib/softverbs/libibverbs.so.1").unlink()
        self.assert_refused(self.execute(command, "run", "echo"), "libibverbs.so.1", status=1)

    @needs_namespaces
    def test_an_interface_that_is_down_is_mentioned(self):
        result = self.in_namespaces("$SOFTVERBS run --no-shm echo started")
        self.assertEqual(result.stdout, "started\n")
        self.assertIn("lo is down", result.stderr)

    def test_no_ip_socket_is_opened_without_a_network_option(self):
        trace = self.execute("strace", "-f", "-e", "trace=socket", SOFTVERBS, "run",
                             "cat", f"{DEVICE}/ports/1/gids/0").stderr
        self.assertIn("AF_NETLINK", trace)
        self.assertNotIn("AF_INET", trace)


if __name__ == "__main__":
    unittest.main()
