#!/usr/bin/python3
"""Installs from a git URL, the two packages and the tarball, then runs each with no build."""

import os
import platform
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from rig.hosts import as_ordinary_user
from rig.processes import SOURCE_DIR, on_device, run, run_pair

BUILD_DEADLINE = 500
# Whatever make and its callers exported is not a newcomer's environment.
MAKE = ["env", "-u", "MAKEFLAGS", "-u", "BUILD", "-u", "DESTDIR", "SV_NO_INSTALL=1", "make"]
BUNDLED = {"lib/softverbs/libisal.so.2", "share/doc/softverbs/copyright.isal"}
GLIBC = re.compile(r"lib(c|m|dl|pthread|rt)\.so\.\d|ld-linux.*")


def version(text):
    return tuple(map(int, text.split(".")))


def files_under(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


def publish_working_tree(repository):
    """A repository of the sources as they are now, committed or not."""
    shutil.copytree(SOURCE_DIR, repository, ignore=lambda directory, names: [
        name for name in names
        if name == ".git" or Path(directory, name, "CMakeCache.txt").exists()])
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost",
           "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run([*git, *command], cwd=repository)
    return repository.as_uri()


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        os.umask(0o022)
        cls.top = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.top)
        cls.top.chmod(0o755)
        cls.prefix, cls.removed, clone = (cls.top / name for name in ("opt", "removed", "clone"))
        run(["git", "clone", publish_working_tree(cls.top / "repository"), str(clone)])

        (cls.removed / "bin").mkdir(parents=True)
        (cls.removed / "bin/another-program").touch()
        for arguments in (["install", f"PREFIX={cls.removed}"], ["install", f"PREFIX={cls.prefix}"],
                          ["package"], ["uninstall", f"PREFIX={cls.removed}"]):
            run([*MAKE, *arguments], BUILD_DEADLINE, clone)
        (cls.deb,) = (shutil.copy(path, cls.top) for path in clone.glob("build/softverbs*.deb"))
        (cls.tar,) = (shutil.copy(path, cls.top) for path in clone.glob("build/softverbs*.tar.gz"))
        (cls.rpm,) = (shutil.copy(path, cls.top) for path in clone.glob("build/softverbs*.rpm"))
        shutil.rmtree(clone)
        shutil.rmtree(cls.top / "repository")

    def unpack(self, name):
        (self.top / name).mkdir()
        run(["tar", "-xf", self.tar, "--strip-components=1", "-C", str(self.top / name)])
        return self.top / name

    def assert_runs_rping(self, prefix):
        rping = [*as_ordinary_user(), *on_device(command=f"{prefix}/bin/softverbs"),
                 "rping", "-a", "127.0.0.1", "-V", "-C", "3"]
        _, client = run_pair([*rping, "-s"], [*rping, "-c", "-v"], cwd=self.top)
        self.assertIn("rdma-ping-2", client)

    def test_the_installed_command_runs_rping(self):
        self.assert_runs_rping(self.prefix)

    def test_the_command_works_through_a_link(self):
        (self.top / "links/bin").mkdir(parents=True)
        (self.top / "links/bin/softverbs").symlink_to(self.prefix / "bin/softverbs")
        self.assert_runs_rping(self.top / "links")

    def test_the_package_runs_rping(self):
        root = self.top / "root"
        (root / "var/lib/dpkg").mkdir(parents=True)
        run(["dpkg", f"--root={root}", f"--log={root}/log", "--force-depends", "--force-not-root",
             "--force-bad-path", "--unpack", self.deb])
        self.assert_runs_rping(root / "usr")

    def test_the_tarball_runs_rping_from_anywhere(self):
        elsewhere = self.unpack("some where")
        self.assertEqual(files_under(elsewhere), files_under(self.prefix) | BUNDLED)
        self.assert_runs_rping(elsewhere)

    def test_the_tarball_needs_only_the_glibc_that_the_readme_names(self):
        tree = self.unpack("alone")
        libraries = list((tree / "lib/softverbs").iterdir())
        headers = run(["objdump", "-p", *map(str, [tree / "bin/softverbs", *libraries])])
        outside = set(re.findall(r"NEEDED +(\S+)", headers)) - {path.name for path in libraries}
        self.assertEqual({name for name in outside if not GLIBC.fullmatch(name)}, set())
        self.assertIn("share/doc/softverbs/copyright.jansson", files_under(tree))
        # The README speaks of what Debian 12 builds. A later glibc gives symbols later versions.
        if version(platform.libc_ver()[1]) <= (2, 36):
            stated = re.search(r"glibc (\d+\.\d+)", (SOURCE_DIR / "README.md").read_text())[1]
            needed = max(map(version, re.findall(r"GLIBC_([\d.]+)", headers)))
            self.assertLessEqual(needed, version(stated))

    def test_the_rpm_runs_rping(self):
        root = self.top / "rpm"
        root.mkdir()
        run(["sh", "-c", 'rpm2archive - <"$0" | tar -xz', self.rpm], cwd=root)
        self.assertLessEqual(BUNDLED, files_under(root / "usr"))
        self.assert_runs_rping(root / "usr")

    def test_the_rpm_does_not_pass_for_a_system_library(self):
        query = ["rpm", f"--dbpath={self.top}/rpmdb", "--query", "--package", self.rpm]
        self.assertNotRegex(run([*query, "--provides"]), "libibverbs|libisal")
        required = run([*query, "--requires"])
        self.assertIn("librdmacm.so.1", required)
        self.assertNotRegex(required, "libisal|libjansson")

    def test_the_package_depends_on_the_libraries_that_it_links(self):
        depends = run(["dpkg-deb", "--field", self.deb, "Depends"])
        packages = {re.sub(r"t64$", "", clause.split()[0]) for clause in depends.split(",")}
        self.assertEqual(packages, {"libc6", "libibverbs1", "libisal2", "librdmacm1"})

    def test_installing_changes_nothing_that_other_programs_load(self):
        files = files_under(self.prefix)
        self.assertEqual({name for name in files if "libibverbs" in name},
                         {"lib/softverbs/libibverbs.so", "lib/softverbs/libibverbs.so.1"})
        self.assertEqual({name.split("/")[0] for name in files}, {"bin", "include", "lib", "share"})
        loaded = run(["env", f"LD_LIBRARY_PATH={self.prefix}/lib", "ldd", shutil.which("rping")])
        self.assertIn("libibverbs.so.1", loaded)
        self.assertNotIn(str(self.prefix), loaded)

    def test_uninstall_removes_its_own_files_and_no_others(self):
        self.assertEqual(files_under(self.removed), {"bin/another-program"})
        self.assertEqual(list(self.removed.rglob("*softverbs*")), [])

    def test_a_program_builds_against_the_tarball_with_the_flags_of_pkg_config(self):
        tree = self.unpack("sdk")
        flags = run(["env", f"PKG_CONFIG_PATH={tree}/lib/pkgconfig", "pkg-config",
                     "--cflags", "--libs", "softverbs-endpoint"]).split()
        echo = str(self.top / "echo")
        run(["cc", f"{SOURCE_DIR}/examples/echo.c", "-o", echo, *flags])
        argv = [*on_device(command=f"{tree}/bin/softverbs"), echo]
        _, client = run_pair([*argv, "--listen", "127.0.0.1:7471"],
                             [*argv, "--connect", "127.0.0.1:7471", "hello"], server_exits=False)
        self.assertEqual(client, "hello\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
