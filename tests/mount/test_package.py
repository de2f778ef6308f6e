"""A fresh clone, built once and installed both ways: by meson, and as a Debian package."""

import re
import shutil

import pytest

from rig import BUSYBOX, ROOT, run

pytestmark = pytest.mark.packaging

MAIN_JOB = """
    sbxfs "$@" sbx
    mkdir sbx/demo
    cp -a project/. sbx/demo/workspace/
    echo 'sh test' > sbx/demo/exec && echo passed
    cat sbx/demo/output
    sbxctl run -w sbx/demo cat test
    echo 2h > sbx/demo/expires
    rm -r sbx/demo
    ls sbx
    fusermount3 -uz sbx
"""


def clone(directory):
    """Goes through a repository of its own, so that work not yet committed is tested too."""
    origin = directory / "origin.git"
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    git += [f"--git-dir={origin}", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", origin)
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message=Everything")
    run("git", "clone", origin.as_uri(), directory / "sbxfs")
    return directory / "sbxfs"


def do_the_main_job(sbx, root):
    (sbx.dir / "project").mkdir()
    (sbx.dir / "project" / "test").write_text("pwd\n")
    result = run(
        *(*sbx.engine.enter, "sh", "-ec", MAIN_JOB, "sh", "-o", ",".join(sbx.settings())),
        cwd=sbx.dir,
        env={**sbx.env, "PATH": f"{root}/usr/bin:/usr/bin:/bin"},
    )
    assert result.stdout == "passed\n/workspace\npwd\n"


@pytest.mark.timeout(900)
def test_a_clone_installs_with_meson_and_as_a_package(mount, tmp_path):
    source = clone(tmp_path)
    env = {"PATH": "/usr/bin:/bin", "DEB_BUILD_OPTIONS": "noopt noautodbgsym parallel=2"}
    run("dpkg-buildpackage", "--no-sign", "--build=binary", cwd=source, env=env, timeout=600)
    (build,) = source.glob("obj-*")
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", tmp_path / "by-meson")
    shutil.rmtree(source)

    (package,) = tmp_path.glob("*.deb")
    lintian = ["lintian", "--allow-root", "--fail-on=error,warning", "--show-overrides"]
    assert run(*lintian, package, env=env, timeout=300).stdout == ""
    fields = run("dpkg-deb", "--show", "--showformat=${Version} ${Built-Using}", package).stdout
    version, built_using = fields.split(maxsplit=1)
    assert re.fullmatch(r"glibc \(= \S+\)", built_using)

    root = tmp_path / "by-dpkg"
    run("dpkg-deb", "--raw-extract", package, root)
    assert run(root / "usr/bin/sbxfs", "--version").stdout == f"sbxfs {version}\n"
    for name in (
        "lib/systemd/user/sbxfs.service",
        *("share/man/man1/sbxfs.1.gz", "share/man/man1/sbxctl.1.gz"),
        "share/bash-completion/completions/sbxctl",
        "share/fish/vendor_completions.d/sbxctl.fish",
        "share/zsh/vendor-completions/_sbxctl",
    ):
        assert (root / "usr" / name).is_file()

    for installed in (root, tmp_path / "by-meson"):
        do_the_main_job(mount(image=BUSYBOX, network=None, start=False), installed)


def test_the_package_asks_for_all_that_the_scripts_install_to_build():
    script = '. "$0"; echo "${build_packages[@]}"'
    installed = set(run("bash", "-c", script, ROOT / "scripts/common.sh").stdout.split())
    asked = set(re.findall(r"^ ([\w.+-]+).*,$", (ROOT / "debian/control").read_text(), re.M))
    assert installed - asked == {"gcc", "libc6-dev"}  # which every package may assume
