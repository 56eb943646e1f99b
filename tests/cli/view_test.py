#!/usr/bin/python3
"""The sysfs view and the port behind it, as shells, Python and the rdma tool see them."""

import ipaddress
import json
import os
import unittest

from command import DEVICE, CommandTest, needs_namespaces
from rig.hosts import NOBODY, as_ordinary_user, copy_for_everyone

PORT = f"{DEVICE}/ports/1"
FUNCTION = "/sys/devices/pci7376:00/7376:00:00.0"
GIDS = f"cat {PORT}/gids/?"
VETH = """
ip link set lo up
ip link add net0 address 52:54:00:12:34:56 type veth peer name net1
ip link set net0 addrgenmode none
ip link set net1 addrgenmode none up
ip link set net0 up
ip address add fe80::7/64 dev net0 nodad
ip address add fd00::7/64 dev net0 nodad
ip address add 10.9.0.7/24 dev net0
ip address add 10.9.1.7/24 dev net0 label net0:1
until ip link show net0 | grep -q 'state UP'; do sleep 0.02; done
"""


def addresses(text):
    """The GIDs that are in use, as IP addresses."""
    gids = [ipaddress.IPv6Address(line) for line in text.split()]
    return [str(gid.ipv4_mapped or gid) for gid in gids if not gid.is_unspecified]


class Tools(CommandTest):
    def test_a_shell_can_explore_it(self):
        for script, expected in [
            ("ls /sys/class/infiniband", "soft0"),
            ("ls -l /dev/infiniband | cut -c1", "t c c"),
            (f"ls -laR {DEVICE}/ | grep -c board_id", "1"),
            ("echo /sys/class/infiniband/*/device/net/*", f"{DEVICE}/device/net/lo"),
            (f"cd {PORT}; pwd; cat link_layer; cd ../..; cat node_type", f"{PORT} Ethernet 1: CA"),
            ("find /sys/class/infiniband/*/ -path '*/types/0' -exec cat {} +", "RoCE v2"),
            (f"test -r {PORT}/pkeys/0 -a -d {PORT} -a ! -e {DEVICE}/ports/2 && echo yes", "yes"),
            (f"read -r rate < {PORT}/rate; echo $rate", "100 Gb/sec (4X EDR)"),
            (f"realpath {PORT}/../../device", FUNCTION),
            (f"cd {DEVICE}; readlink -f device; cd -P device; /bin/pwd", f"{FUNCTION} {FUNCTION}"),
            ("find /sys/devices/pci7376* /sys/class -name soft0",
             f"{FUNCTION}/infiniband/soft0 {DEVICE}"),
            ("cat /sys/class/misc/rdma_cm/abi_version /sys/class/infiniband_verbs/*/ibdev",
             "4 soft0"),
        ]:
            with self.subTest(script):
                self.assertEqual(self.shell(script).split(), expected.split())

    def test_python_can_explore_it(self):
        script = ("import pathlib\n"
                  "for path in pathlib.Path('/sys/class/infiniband').glob('*/ports/*/pkeys/*'):\n"
                  "    print(path.resolve(), path.read_text(), end='')")
        self.assertEqual(self.succeeded(self.softverbs("run", "/usr/bin/python3", "-c", script)),
                         f"{FUNCTION}/infiniband/soft0/ports/1/pkeys/0 0xffff\n")

    def test_it_follows_the_settings(self):
        output = self.shell(f"cd {PORT}; cat link_layer lid rate ../../node_guid; ls gids",
                            "--set", "link_layer=InfiniBand;active_width=1X;active_speed=2.5 Gbps",
                            "--set", "node_guid=0x0123456789abcdef;gid_tbl_len=2")
        self.assertEqual(output.splitlines(), ["InfiniBand", "0x1", "2.5 Gb/sec (1X SDR)",
                                               "0123:4567:89ab:cdef", "0", "1"])

    def test_the_rdma_tool_lists_the_device(self):
        link, = json.loads(self.shell("rdma link show -j", "--name", "nic7"))
        self.assertEqual([link[key] for key in ["ifname", "port", "state", "netdev"]],
                         ["nic7", 1, "ACTIVE", "lo"])
        self.assertIn("link soft0/1 state ACTIVE", self.shell("rdma link show soft0/1"))
        self.assertIn(" lid 1 ", self.shell("rdma link", "--set", "link_layer=InfiniBand"))
        guid = self.shell(f"cat {DEVICE}/node_guid").strip()
        self.assertIn(f"node_guid {guid}", self.shell("rdma dev"))

    def test_the_mlx5_layout_is_shown_as_on_a_connectx(self):
        output = self.shell(f"cd {PORT}; cat gid_attrs/types/[0-3] gids/3",
                            "--set", "gid_layout=mlx5")
        self.assertEqual(output.splitlines(), ["IB/RoCE v1", "RoCE v2"] * 2 + [
            "0000:0000:0000:0000:0000:ffff:7f00:0001"])

    def test_the_rdma_tool_is_refused_anything_else(self):
        result = self.softverbs("run", "rdma", "dev", "set", "soft0", "name", "other")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("Operation not supported", result.stderr)


class Pci(CommandTest):
    def test_the_function_has_the_usual_files(self):
        output = self.shell(f"cd {DEVICE}/device; cat vendor device class numa_node max_link_*;"
                            "grep SLOT uevent; cat net/lo/ifindex",
                            "--set", "vendor_id=0x02c9;vendor_part_id=4125")
        self.assertEqual(output.splitlines(), ["0x15b3", "0x101d", "0x020000", "-1",
                                               "32.0 GT/s PCIe", "16",
                                               "PCI_SLOT_NAME=7376:00:00.0", "1"])

    def test_lspci_and_lstopo_show_the_device(self):
        self.assertEqual(self.shell("lspci -n -s 7376::"), "7376:00:00.0 0200: 7376:1017\n")
        self.assertRegex(self.shell("lstopo-no-graphics"),
                         r'PCI 7376:00:00.0 \(Ethernet\)\s+OpenFabrics "soft0"')

    def test_the_hosts_entries_stay_as_they_are(self):
        script = ("find /sys/bus/pci/devices/ /sys/class/net/ /sys/class/net/*/ -maxdepth 1 "
                  "-printf '%p %y %i %l\\n'; realpath -q /sys/class/net/*/device || true")
        bare = set(self.execute("bash", "-c", script).stdout.splitlines())
        viewed = set(self.shell(script).splitlines())
        self.assertEqual([line for line in bare - viewed if "/lo/device" not in line], [])
        self.assertEqual([line for line in viewed - bare if "7376:" not in line], [])

    @needs_namespaces
    def test_the_way_back_from_a_netdev_that_the_host_shows_or_not(self):
        back = ("$SOFTVERBS run --netdev net0 realpath -e "
                "/sys/class/net/net0/device/infiniband/soft0\n")
        output = self.succeeded(self.in_namespaces(
            f"{VETH}{back}mount -t tmpfs none /sys\n{back}"))
        self.assertEqual(output.split(), [f"{FUNCTION}/infiniband/soft0"] * 2)

    @needs_namespaces
    def test_a_real_nic_keeps_its_own_parent_and_still_leads_back(self):
        nic = "/sys/devices/pci0000:00/0000:00:03.0"
        output = self.succeeded(self.in_namespaces(VETH + f"""
            mount -t tmpfs none /sys
            mkdir -p {nic}/net/net0 /sys/class/net
            ln -s ../../../0000:00:03.0 {nic}/net/net0/device
            ln -s {nic}/net/net0 /sys/class/net
            echo 1500 > {nic}/net/net0/mtu
            $SOFTVERBS run --device addr=10.9.0.7 --device addr=10.9.1.7 bash -c '
                cd /sys/class/net/net0; realpath device; ls device device/infiniband/
                cat device/infiniband/soft1/device/net/net0/mtu'"""))
        self.assertEqual(output.split(), [nic, "device:", "infiniband", "net",
                                          "device/infiniband/:", "soft0", "soft1", "1500"])


class SeveralDevices(CommandTest):
    def test_each_has_its_own_entries(self):
        for files in ["/sys/class/infiniband/*/node_guid", "/sys/class/infiniband/*/ports/1/gids/0",
                      "/sys/class/infiniband_verbs/*/ibdev"]:
            self.assertEqual(len(set(self.shell(f"cat {files}", "--devices", "16").split())), 16)
        self.assertEqual(self.shell("ls /dev/infiniband", "--devices", "2").split(),
                         ["rdma_cm", "uverbs0", "uverbs1"])

    def test_each_has_its_own_function_and_a_way_back_from_a_shared_netdev(self):
        output = self.shell("for d in soft0 soft1; do d=/sys/class/net/lo/device/infiniband/$d;"
                            "basename $(realpath $d/device); ls $d/device/infiniband; done",
                            "--devices", "2")
        self.assertEqual(output.split(), ["7376:00:00.0", "soft0", "7376:00:01.0", "soft1"])

    def test_the_rdma_tool_lists_them_all(self):
        links = json.loads(self.shell("rdma link show -j", "--name", "mlx5_0", "--devices", "16"))
        self.assertEqual([link["ifname"] for link in links], [f"mlx5_{i}" for i in range(16)])
        self.assertRegex(self.shell("rdma link show soft1/1", "--devices", "3"),
                         r"\Alink soft1/1 [^\n]+\n\Z")

    def test_wrong_ones_are_refused_before_the_program_starts(self):
        for options, words in [("--devices 17", "1 to 16"),
                               ("--device speed=1", "'speed' is not a key"),
                               ("--device name=a --device name=a", "the name a"),
                               ("--addr 127.0.0.2 --device name=a --device addr=127.0.0.2",
                                "the address 127.0.0.2"),
                               ("--device name=a --device netdev=absent0", "no interface")]:
            self.assert_refused(self.softverbs("run", *options.split(), "echo", "ran"), words)


class Storage(CommandTest):
    def views(self):
        return list(self.scratch.glob("runtime/softverbs-*/view-*"))

    def test_it_is_made_only_when_used_and_then_shared(self):
        self.shell("ls /sys/class")
        self.assertEqual(self.views(), [])
        self.shell(f"ls {DEVICE}")
        self.shell(f"ls {DEVICE}", "--log", "info")
        view, = self.views()
        self.assertEqual(view.parent.stat().st_mode & 0o777, 0o700)

    def test_it_returns_after_being_removed(self):
        count = f"find {DEVICE}/ | wc -l"
        counts = self.shell(f"{count}; find runtime -name '*_guid' -delete; {count};"
                            f"rm -r runtime/*; {count}").split()
        self.assertEqual(counts, [counts[0]] * 3)

    def test_a_walk_through_the_copy_on_disk_stays_in_it(self):
        script = (f"import os; os.listdir('{DEVICE}/device'); os.listdir('/dev/infiniband')\n"
                  "for _, _, files, _ in os.fwalk('runtime'): print(*files)")
        found = self.succeeded(self.softverbs("run", "/usr/bin/python3", "-c", script)).split()
        self.assertIn("uverbs0", found)
        self.assertNotIn("null", found)

    def test_many_processes_may_make_it_at_once(self):
        output = self.shell(f"for i in {{1..12}}; do (cd {PORT}; cat state) & done; wait")
        self.assertEqual(output, "4: ACTIVE\n" * 12)

    def test_a_folder_that_others_can_enter_is_passed_over(self):
        open_folder = self.scratch / f"runtime/softverbs-{os.geteuid()}"
        open_folder.mkdir()
        open_folder.chmod(0o777)
        self.assertEqual(self.shell(f"cat {PORT}/state"), "4: ACTIVE\n")
        self.assertEqual(list(open_folder.iterdir()), [])

    @unittest.skipUnless("setpriv" in as_ordinary_user(), "there is no second user")
    def test_another_users_runtime_directory_is_passed_over(self):
        os.chown(self.scratch / "runtime", NOBODY, NOBODY)
        self.assertEqual(self.shell(f"cat {PORT}/state", TMPDIR=str(self.scratch)), "4: ACTIVE\n")
        self.assertEqual(self.views(), [])

    def test_an_ordinary_user_needs_no_home(self):
        command = copy_for_everyone(self.scratch)
        (self.scratch / "runtime").chmod(0o1777)
        result = self.execute(*as_ordinary_user(), "env", "-u", "XDG_RUNTIME_DIR", command, "run",
                              "ls", f"{DEVICE}/device/net", TMPDIR=str(self.scratch / "runtime"))
        self.assertEqual(self.succeeded(result), "lo\n")

    @needs_namespaces
    def test_files_can_be_read_where_nothing_can_be_written(self):
        result = self.in_namespaces(f"""
            unset XDG_RUNTIME_DIR TMPDIR
            for d in /tmp /var/tmp /dev/shm; do test ! -d $d || mount --rbind -o ro $d $d; done
            $SOFTVERBS run test ! -d {PORT}
            $SOFTVERBS run test -c /dev/infiniband/uverbs0
            $SOFTVERBS run cat {PORT}/state""")
        self.assertEqual(self.succeeded(result), "4: ACTIVE\n")


@needs_namespaces
class Addresses(CommandTest):
    def on_host(self, script):
        return self.succeeded(self.in_namespaces(VETH + script))

    def test_localhost_is_first_even_with_lo_down(self):
        output = self.succeeded(self.in_namespaces(f"$SOFTVERBS run bash -c '{GIDS}'"))
        localhost, default = addresses(output)
        self.assertEqual((localhost, default[:6]), ("127.0.0.1", "fe80::"))

    def test_by_default_every_address_is_a_gid(self):
        found = addresses(self.on_host(f"$SOFTVERBS run bash -c '{GIDS}'"))
        self.assertEqual(found, ["127.0.0.1", "10.9.0.7", "10.9.1.7", "::1", "fd00::7", "fe80::7"])

    def test_an_interface_gives_its_addresses_ipv4_first(self):
        found = addresses(self.on_host(f"$SOFTVERBS run --netdev net0 bash -c '{GIDS}'"))
        self.assertEqual(found, ["10.9.0.7", "10.9.1.7", "fd00::7", "fe80::7"])

    def test_an_interface_gives_the_guid(self):
        self.assertEqual(self.on_host(f"$SOFTVERBS run --netdev net0 cat {DEVICE}/node_guid"),
                         "5054:00ff:fe12:3456\n")

    def test_an_address_finds_its_interface(self):
        for address, netdev in [("10.9.1.7", "net0"), ("fd00::7", "net0"), ("127.0.0.3", "lo")]:
            name, gids = self.on_host(f"$SOFTVERBS run --addr {address} bash -c "
                                      f"'ls {DEVICE}/device/net; {GIDS}'").split("\n", 1)
            self.assertEqual((name, addresses(gids)), (netdev, [address]))

    def test_an_address_must_be_on_the_interface(self):
        result = self.in_namespaces(VETH + "$SOFTVERBS run --netdev lo --addr 10.9.0.7 echo")
        self.assert_refused(result, "10.9.0.7 is not an address of lo")

    def test_one_gid_stays_empty_however_many_addresses_there_are(self):
        output = self.on_host("printf 'address add 10.8.0.%d dev net0\\n' {1..40} | ip -batch -;"
                              f"$SOFTVERBS run bash -c 'cat {PORT}/gids/*'")
        self.assertEqual((len(output.split()), len(addresses(output))), (32, 31))

    def test_a_running_program_sees_changes(self):
        state, gids = self.on_host(
            f"$SOFTVERBS run --netdev net0 bash -c 'test -e {PORT}; ip address flush net0;"
            f"ip address add 10.7.0.1 dev net0; ip link set net0 down; cat {PORT}/state; {GIDS}'"
        ).split("\n", 1)
        self.assertEqual((state, addresses(gids)), ("1: DOWN", ["10.7.0.1"]))


if __name__ == "__main__":
    unittest.main()
