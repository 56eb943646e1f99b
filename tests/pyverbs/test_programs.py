#!/usr/bin/python3
"""What Python does around pyverbs: its collector's order, and pytest's fault handler."""

import signal
import tempfile
import unittest
from pathlib import Path

from rig.processes import Process, on_device

PYTHON = "/usr/bin/python3"
DEADLINE = 120

# The collector clears weak references first, so the context no longer closes its CQ.
CYCLE = """
import gc
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD

context = Context(name="soft0")
cycle = [CQ(context, 8), PD(context)]
cycle.append(cycle)

class Closer:
    def __del__(self):
        context.close()

cycle.append(Closer())
del cycle
gc.collect()
print("collected", Context(name="soft0").num_comp_vectors > 0)
"""

# pytest imports this, and so registers memory, before it enables faulthandler.
CONFTEST = """
import pytest
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD

CONTEXT = Context(name="soft0")
DOMAIN = PD(CONTEXT)
REGION = MR(DOMAIN, 64, 0)

@pytest.fixture
def device():
    return CONTEXT, DOMAIN
"""

TESTS = """
import ctypes
import faulthandler
import mmap
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

IBV_WC_LOC_PROT_ERR = 4

def test_lost_memory_fails_the_request(device):
    context, pd = device
    cq = CQ(context, 8)
    qp = QP(pd, QPInitAttr(scq=cq, rcq=cq, cap=QPCap()), QPAttr())
    route = GlobalRoute(dgid=context.query_gid(1, 0))
    ah = AH(pd, attr=AHAttr(is_global=1, gr=route))
    pages = mmap.mmap(-1, 4096)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    mr = MR(pd, 4096, 0, address=address)
    request = SendWR(num_sge=1, sg=[SGE(address, 64, mr.lkey)])
    request.set_wr_ud(ah, qp.qp_num, 0)
    assert faulthandler.is_enabled()
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), 4096, 0) == 0

    qp.post_send(request)

    assert [wc.status for wc in cq.poll()[1]] == [IBV_WC_LOC_PROT_ERR]

def test_own_fault():
    ctypes.string_at(8)
"""


def run_python(*argv):
    with Process([*on_device(), "prlimit", "--core=0", PYTHON, *argv]) as process:
        process.wait_until(lambda: process.status() is not None, "Python to end", DEADLINE)
        return process.status(), process.output()


def run_pytest(name):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "conftest.py").write_text(CONFTEST)
        Path(directory, "test_device.py").write_text(TESTS)
        return run_python("-m", "pytest", f"{directory}/test_device.py::{name}")


class Programs(unittest.TestCase):
    def test_the_collector_may_close_a_context_before_its_objects(self):
        status, output = run_python("-c", CYCLE)
        self.assertEqual(status, 0, output)
        self.assertIn("ibv_destroy_cq: the context has been closed", output)
        self.assertIn("collected True", output)

    def test_under_pytest_lost_memory_is_an_error_completion(self):
        status, output = run_pytest("test_lost_memory_fails_the_request")
        self.assertEqual(status, 0, output)

    def test_pytest_still_reports_the_programs_own_fault(self):
        status, output = run_pytest("test_own_fault")
        self.assertEqual(status, 128 + signal.SIGSEGV, output)
        self.assertRegex(output, r"(?s)Fatal Python error: Segmentation fault.*in test_own_fault")


if __name__ == "__main__":
    unittest.main()
