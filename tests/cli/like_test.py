#!/usr/bin/python3
"""--like and --set, from the file as people save it to what ibv_devinfo then shows."""

import re
import unittest
from pathlib import Path

from command import SOFTVERBS, CommandTest

SAMPLE = Path(__file__).resolve().with_name("nic-devinfo.txt")
TEXT = SAMPLE.read_text()
PROMPT = "\x1b[01;32mzoë@node1\x1b[00m:~$ ibv_devinfo -v\n"


def fields(devinfo):
    """The first value of each key."""
    return dict(reversed(re.findall(r"^\s*([\w ]+):\t+(.*)$", devinfo, re.MULTILINE)))


class Like(CommandTest):
    def devinfo(self, *options, **keywords):
        return self.shell("ibv_devinfo -v", "--log", "quiet", *options, **keywords)

    def save(self, content):
        path = self.scratch / "saved nic.txt"
        path.write_bytes(content)
        return path

    def test_the_device_shows_the_files_values(self):
        wanted, shown = fields(TEXT), fields(self.devinfo("--like", SAMPLE))
        for key in ["fw_ver", "node_guid", "sys_image_guid", "vendor_id", "vendor_part_id",
                    "hw_ver", "board_id", "max_qp_wr", "max_sge", "max_sge_rd", "max_cqe", "max_mr",
                    "max_qp_rd_atom", "atomic_cap", "max_srq_wr", "max_num_tags", "active_mtu",
                    "num_comp_vectors", "max_msg_sz", "gid_tbl_len", "active_width",
                    "active_speed", "maximum available device memory"]:
            self.assertEqual(shown[key], wanted[key], key)
        self.assertEqual([shown[key] for key in ["hca_id", "link_layer", "max_qp", "max_tso"]],
                         ["soft0", "Ethernet", "131072", "0"])

    def test_the_shortfall_is_reported_once(self):
        result = self.softverbs("run", "--like", SAMPLE, "sh", "-c", "ibv_devices; ibv_devices")
        self.assertEqual(result.returncode, 0)
        for words in ["max_qp 131072 (not 262144)", "AUTO_PATH_MIG", "link_layer=InfiniBand"]:
            self.assertEqual(result.stderr.count(words), 1, result.stderr)

    def test_our_own_output_changes_nothing_and_reports_nothing(self):
        own = self.devinfo()
        self.assertEqual(self.shell("ibv_devinfo -v", "--like", self.save(own.encode())), own)

    def test_the_file_may_be_saved_in_many_ways(self):
        expected = self.devinfo("--like", SAMPLE)
        for name, content in {
            "CRLF and BOM": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
            "CR": TEXT.replace("\n", "\r").encode(),
            "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
            "UTF-16 without BOM": TEXT.encode("utf-16-be"),
            "prompts": (PROMPT + TEXT + PROMPT).encode("latin-1"),
            "spaces": TEXT.expandtabs().replace("\n", "  \n").encode(),
            "no indentation": re.sub(r"(?m)^\t+", "", TEXT).rstrip().encode(),
            "no-break spaces": TEXT.replace("\t", "\xa0 ").encode(),
            "quoted mail": re.sub(r"(?m)^", "> ", TEXT).encode(),
            "double spacing": TEXT.replace("\n", "\r\r\n").encode(),
            "colours": TEXT.replace("max_", "\x1b[31mmax_\x1b[0m").encode(),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.devinfo("--like", self.save(content)), expected)

    def test_the_file_may_be_a_pipe(self):
        self.assertEqual(self.devinfo("--like", "/dev/stdin", stdin=TEXT),
                         self.devinfo("--like", SAMPLE))

    def test_of_several_devices_the_name_chooses(self):
        path = self.save((TEXT + TEXT.replace("nic_0", "nic_1").replace("8192", "99")).encode())
        result = self.softverbs("run", "--like", path, "ibv_devinfo", "-v")
        self.assertEqual(fields(result.stdout)["max_qp_wr"], "8192")
        self.assertIn(f"nic_1 (line {len(TEXT.splitlines()) + 1})", result.stderr)
        self.assertEqual(fields(self.devinfo("--like", path, "--name", "nic_1"))["max_qp_wr"], "99")

    def test_set_overrides_the_file_in_either_order(self):
        shown = fields(self.devinfo("--set", "max_qp_wr=9000", "--like", SAMPLE,
                                    "--set", "link_layer=InfiniBand"))
        self.assertEqual([shown[key] for key in ["max_qp_wr", "max_sge", "link_layer", "port_lid"]],
                         ["9000", "13", "InfiniBand", "1"])

    def test_an_inner_file_replaces_the_outer(self):
        output = self.succeeded(self.softverbs(
            "run", "--log", "quiet", "--like", SAMPLE,
            SOFTVERBS, "run", "--like", self.save(b"max_cq: 5"), "ibv_devinfo", "-v"))
        self.assertEqual([fields(output)[key] for key in ["max_cq", "max_sge"]], ["5", "30"])

    def test_set_reports_what_cannot_be_had(self):
        result = self.softverbs("run", "--set", "max_sge=64", "ibv_devinfo", "-v")
        self.assertEqual(fields(result.stdout)["max_sge"], "30")
        self.assertIn("max_sge 30 (not 64)", result.stderr)

    def test_set_help_lists_the_keys(self):
        self.assertRegex(self.succeeded(self.softverbs("run", "--set", "help")),
                         r"\nlink_layer +Ethernet +Ethernet, InfiniBand")

    def test_a_wrong_file_is_refused_before_the_program_starts(self):
        for content, words in [
            (b"", "ibv_devinfo -v"),
            (b"\x7fELF\x02\x01\x01\x00", "not text"),
            (TEXT.encode() + b" " * 2**20, "1 MiB"),
            (TEXT.replace("8192", "8.192").encode(), "line 14: max_qp_wr"),
        ]:
            with self.subTest(words):
                self.assert_refused(self.softverbs("run", "--like", self.save(content), "echo"),
                                    "saved nic.txt", words)
        for path, words in [("absent", "No such file"), (".", "directory"), ("/dev/zero", "1 MiB")]:
            self.assert_refused(self.softverbs("run", "--like", path, "echo"), words)

    def test_a_wrong_key_is_refused(self):
        self.assert_refused(self.softverbs("run", "--set", "max_qps=1", "echo"),
                            "max_qps", "--set help")


if __name__ == "__main__":
    unittest.main()
