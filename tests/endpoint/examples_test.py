#!/usr/bin/python3
"""The examples, and the tutorial's client built against an installed library."""

import concurrent.futures
import os
import pathlib
import re
import subprocess
import tempfile
import unittest

SOURCE = pathlib.Path(os.environ['SV_SOURCE_DIR'])
BUILD = pathlib.Path(os.environ['SV_BUILD_DIR'])
ON_DEVICE = [os.environ['SOFTVERBS'], 'run', '--']
PATIENCE = 60


def example(name, *arguments):
    return [*ON_DEVICE, BUILD / 'examples' / name, *arguments]


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


class Case(unittest.TestCase):
    def output(self, command, **options):
        result = run(command, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def assert_fails(self, command, status, cause):
        result = run(command)
        self.assertEqual((result.returncode, result.stdout), (status, ''), result.stderr)
        self.assertIn(cause, result.stderr)

    def serve(self, name, *arguments, address='127.0.0.1:0'):
        server = subprocess.Popen(example(name, '--listen', address, *arguments), text=True,
                                  stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.enterContext(server)
        self.addCleanup(server.kill)
        line = server.stderr.readline()
        self.assertIn('listening on', line)
        return server, line.split()[-1]


class Examples(Case):
    def test_echo_serves_one_client_after_another(self):
        _, address = self.serve('echo')
        for text in ('hello, world', '', '%s%n --listen', 'x' * 4096):
            self.assertEqual(self.output(example('echo', '--connect', address, text)), text + '\n')

    def test_echo_takes_ipv6_and_host_names(self):
        for host in ('[::1]', 'localhost'):
            _, address = self.serve('echo', address=f'{host}:0')
            port = address.rpartition(':')[2]
            reply = self.output(example('echo', '--connect', f'{host}:{port}', 'a'))
            self.assertEqual(reply, 'a\n')

    def test_echo_names_what_is_wrong(self):
        self.assert_fails(example('echo'), 2, 'usage')
        self.assert_fails(example('echo', '--connect', '127.0.0.1:1', 'x' * 4097), 2, 'longer')
        self.assert_fails(example('echo', '--connect', 'nowhere', 'a'), 1, 'is not HOST:PORT')
        self.assert_fails(example('echo', '--connect', '127.0.0.1:1', 'a'), 1,
                          'nothing listens on 127.0.0.1:1')

    def test_echo_is_under_100_lines(self):
        self.assertLess(len((SOURCE / 'examples/echo.c').read_text().splitlines()), 100)

    def test_remote_read_prints_the_servers_text(self):
        text = 'read me ' * 2000
        _, address = self.serve('remote_read', text)
        for _ in range(2):
            self.assertEqual(self.output(example('remote_read', '--connect', address)), text + '\n')

    def test_remote_read_refuses_another_kind_of_server(self):
        _, address = self.serve('echo')
        self.assert_fails(example('remote_read', '--connect', address), 1, 'did not offer')

    def test_srq_server_serves_clients_at_once_and_stops_cleanly(self):
        server, address = self.serve('srq_server')
        texts = [f'client {n}' for n in range(20)]
        with concurrent.futures.ThreadPoolExecutor(10) as pool:
            replies = list(pool.map(self.output,
                                    [example('echo', '--connect', address, t) for t in texts]))
        self.assertEqual(replies, [text + '\n' for text in texts])
        server.terminate()
        self.assertEqual(server.communicate(timeout=PATIENCE)[0], '20 messages from 20 clients\n')
        self.assertEqual(server.returncode, 0)

    def test_xrc_carries_the_text(self):
        self.assertEqual(self.output(example('xrc', 'over XRC')), 'over XRC\n')


class Store(Case):
    def test_no_acknowledged_write_is_lost(self):
        report = self.output(example('store_test', BUILD / 'examples/store'))
        for phase in ('rail failure', 'flapping port'):
            self.assertRegex(report, phase + r' .*:( +[1-9]\d*){3} ')
        self.assertRegex(report, r'partition .*: +0( +[1-9]\d*){2} +refused: [1-9]')
        self.assertRegex(report, r': 0 of [1-9]\d* acknowledged')

    def test_the_test_catches_a_store_without_a_majority(self):
        result = run(example('store_test', BUILD / 'examples/store', '1'))
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertRegex(result.stdout, r': [1-9]\d* of \d+ acknowledged writes are lost')

    def test_another_device_has_no_control(self):
        self.assert_fails([BUILD / 'examples/store_test', 'store'], 77, 'no fault control')


class Installed(Case):
    @classmethod
    def setUpClass(cls):
        cls.prefix = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        run(['cmake', '--install', BUILD / 'endpoint', '--prefix', cls.prefix], check=True)
        cls.library = cls.prefix / 'lib/libsoftverbs-endpoint.so.1'
        cls.environment = dict(os.environ, PKG_CONFIG_PATH=str(cls.prefix / 'lib/pkgconfig'),
                               LD_LIBRARY_PATH=str(cls.prefix / 'lib'))

    def test_the_tutorials_client_builds_with_pkg_config_and_runs(self):
        program = re.search(r'```c\n(.*?)```', (SOURCE / 'docs/endpoint.md').read_text(), re.S)[1]
        flags = self.output(['pkg-config', '--cflags', '--libs', 'softverbs-endpoint'],
                            env=self.environment).split()
        client = self.prefix / 'client'
        self.output(['cc', '-Wall', '-Wextra', '-Werror', '-xc', '-', '-o', client, *flags],
                    input=program)
        self.serve('echo', address='127.0.0.1:7471')
        self.assertEqual(self.output([*ON_DEVICE, client], env=self.environment), 'hello\n')

    def test_the_soname_is_versioned(self):
        self.assertIn('soname: [libsoftverbs-endpoint.so.1]',
                      self.output(['readelf', '-d', self.library],
                                  env=dict(os.environ, LC_ALL='C')))

    def test_exactly_the_headers_functions_are_exported(self):
        header = (self.prefix / 'include/softverbs/endpoint.h').read_text()
        declared = re.findall(r'^(?!static|typedef)[a-z].*?\b(sve_\w+)\(', header, re.M)
        symbols = self.output(['nm', '-D', '--defined-only', self.library])
        exported = re.findall(r' [A-Z] (\w+)@@SOFTVERBS_ENDPOINT_', symbols)
        self.assertGreater(len(declared), 40)
        self.assertCountEqual(exported, declared)


if __name__ == '__main__':
    unittest.main()
