#!/usr/bin/python3
"""Fails each call that the library makes, at each place where the workload makes it.

usage: faults_test.py WORKLOAD [TEST...]

The workload checks that every request gets one event. This checks that the failure was reported,
and that nothing leaked: the second round must succeed on a device with no object to spare.
"""

import itertools
import os
import subprocess
import sys
import unittest

WORKLOAD = sys.argv.pop(1)
JUST_ENOUGH = ['max_pd=3', 'max_qp=3', 'max_cq=3', 'max_srq=1', 'max_mr=3']

# The program must hear of every failure of these.
REPORTED = '''
    ibv_create_comp_channel ibv_create_cq ibv_create_srq ibv_create_qp ibv_create_ah ibv_reg_mr
    ibv_query_qp ibv_query_gid_ex ibv_post_recv ibv_post_srq_recv ibv_poll_cq ibv_req_notify_cq
    ibv_get_cq_event rdma_listen rdma_resolve_addr rdma_resolve_route rdma_create_qp rdma_connect
    rdma_accept rdma_get_cm_event
'''.split()
# Closing has a way around some of these, and librdmacm makes others of its own accord.
SOMETIMES_REPORTED = '''
    ibv_query_port ibv_alloc_pd ibv_modify_qp ibv_post_send rdma_create_event_channel
    rdma_create_id rdma_bind_addr
'''.split()
NEVER_REPORTED = ['rdma_disconnect']
# What the device refuses to release may stay.
RELEASES = '''
    ibv_destroy_qp ibv_destroy_srq ibv_destroy_cq ibv_destroy_comp_channel ibv_dereg_mr
    ibv_dealloc_pd
'''.split()


class Faults(unittest.TestCase):
    def play(self, call=None, nth=0, limits=JUST_ENOUGH):
        """Returns whether it struck in the first round, both results, and the descriptors left."""
        options = [word for limit in limits for word in ('--set', limit)]
        environment = dict(os.environ)
        if call and call.startswith('rdma_'):
            environment.update(FAIL_CALL=call, FAIL_NTH=str(nth))
        elif call:
            options += ['--fault', f'call:verb={call},nth={nth},errno=ENOMEM']
        if call in RELEASES:
            environment['LSAN_OPTIONS'] = 'detect_leaks=0'
        result = subprocess.run([os.environ['SOFTVERBS'], 'run', *options, '--', WORKLOAD],
                                env=environment, capture_output=True, text=True, timeout=100)
        self.assertEqual(result.returncode, 0, f'{call} {nth}: {result.stderr}')
        *rounds, descriptors = result.stdout.splitlines()
        first_log = result.stderr.partition('second round')[0]
        return ': fails with ENOMEM' in first_log, rounds, int(descriptors)

    def sweep(self, call, limits=JUST_ENOUGH, start=1):
        """Yields the first round's result for each of that round's calls."""
        for nth in itertools.count(start):
            struck, (first, second), descriptors = self.play(call, nth, limits)
            if not struck:
                self.assertGreater(nth, start, f'{call} is never called')
                return
            self.assertEqual(second, 'ok', f'{call} {nth}: {first}')
            if call not in RELEASES:
                self.assertLessEqual(descriptors, self.descriptors, f'{call} {nth}: {first}')
            yield first

    def setUp(self):
        _, rounds, self.descriptors = self.play()
        self.assertEqual(rounds, ['ok', 'ok'])

    def test_the_limits_leave_nothing_to_spare(self):
        for limit in JUST_ENOUGH:
            name, value = limit.split('=')
            _, rounds, _ = self.play(limits=[f'{name}={int(value) - 1}'])
            self.assertNotIn('ok', rounds, name)

    def test_failures_are_reported_and_leak_nothing(self):
        for call in REPORTED:
            self.assertNotIn('ok', list(self.sweep(call)), call)

    def test_failures_with_a_way_around_leak_nothing(self):
        for call in SOMETIMES_REPORTED:
            self.assertTrue(set(self.sweep(call)) - {'ok'}, call)
        # The first is librdmacm's, which then does without the device for good.
        self.assertTrue(set(self.sweep('ibv_query_device', start=2)) - {'ok'})
        for call in NEVER_REPORTED:
            self.assertEqual(set(self.sweep(call)), {'ok'}, call)

    def test_a_refused_release_is_reported(self):
        for call in RELEASES:
            self.assertIn(call, '\n'.join(self.sweep(call, limits=[])))


if __name__ == '__main__':
    unittest.main()
