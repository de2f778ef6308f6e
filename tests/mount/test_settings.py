"""Settings, from -o and from create lines, as they reach the container."""

import errno
import json
import secrets

from rig import BUSYBOX, DEBIAN, SBXFS, raises_errno, run, wait_for


def test_ctl_and_help_list_every_setting(mount):
    sbx = mount("memory=512MiB,cpu=500m,env=TOKEN=hush-hush", "allow_image=a*", image=BUSYBOX)
    shown = json.loads((sbx / ".ctl").read_text())
    expected = {"memory": "512M", "cpu": 0.5, "env": ["TOKEN"], "allow_image": ["a*"], "repo": None}
    assert expected.items() <= shown.items()
    assert shown["engine"] == sbx.engine.url
    usage = run(SBXFS, "--help").stdout
    assert [name for name in shown if f"  {name}" not in usage] == []


def test_a_bad_setting_is_one_line(mount):
    for option, cause in [("memroy=1G", "did you mean memory"), ("expires=01/02/2027", "expires")]:
        sbx = mount(option, image=BUSYBOX, start=False)
        result = run(*sbx.command(), env=sbx.env, check=False)
        assert result.returncode != 0 and not sbx.mounted
        assert cause in result.stderr and result.stderr.count("\n") == 1


def test_a_workspaces_own_settings_hold_after_a_remount(mount):
    sbx = mount(image=BUSYBOX)
    own = f"image={sbx.engine.image(DEBIAN)} cpu=500m memory=256m pids=64 tmp_size=8MiB"
    own += " network=none"
    demo = sbx.create("demo", own, "shell=bash timeout=1s max_output=1k grace=2h sleep_after=1.5h")
    host = demo.inspect()["HostConfig"]
    assert (host["NanoCpus"], host["Memory"], host["PidsLimit"]) == (5 * 10**8, 256 << 20, 64)
    assert host["NetworkMode"] == "none"

    before = demo.info()
    sbx.remount("timeout=never,memory=1G,grace=0")
    assert demo.exec("echo ${BASH_VERSION:+bash}; df --output=size /tmp | tail -1").split() == [
        "bash",
        "8192",
    ]
    assert demo.info()["limits"] == before["limits"] and demo.read("sleep_after") == "1h30m"
    with raises_errno(errno.ETIMEDOUT):
        demo.exec("sleep 60")
    with raises_errno(errno.EFBIG):
        demo.exec("seq 100000")


def test_bytes_that_are_not_utf8(mount, engine, scratch):
    credentials = scratch / "caf\udce9"
    credentials.touch()
    sbx = mount(f"git_credentials={credentials}", image=BUSYBOX, network=engine.least_network)
    assert json.loads((sbx / ".ctl").read_bytes())["git_credentials"].endswith("/caf?")
    with raises_errno(errno.EINVAL):
        sbx.create("demo", "run=caf\udce9")
    assert "UTF-8" in sbx.log()

    demo = sbx.create("demo", "run=café env=A=caf\udce9\udcff")
    sbx.remount()
    assert demo.exec("echo $A") == "caf\udce9\udcff\n"
    assert demo.info()["run"] == "café"


def test_the_environment(ws):
    variables = dict(line.split("=", 1) for line in ws.exec("env").splitlines())
    expected = {"HOME": "/home/sandbox", "CI": "true", "GIT_TERMINAL_PROMPT": "0"}
    assert expected.items() <= variables.items()
    for name in "XDG_CACHE_HOME npm_config_cache PIP_CACHE_DIR GOMODCACHE GOCACHE".split():
        assert variables[name].startswith("/cache")
    assert ws.exec("git config safe.directory") == "/workspace\n"


def test_hardened_mode(mount, image):
    demo = mount("run_as=1000:1000,read_only_root,sleep_after=1s", image=image).mkdir()
    demo.exec("for dir in /workspace ~ /cache /tmp; do echo $dir >$dir/file || exit; done")
    assert demo.exec("id -u; grep CapBnd /proc/self/status").split()[::2] == ["1000", "0" * 16]
    assert " ro," in demo.exec("grep ' / ' /proc/mounts")
    demo.wait_status("stopped")
    assert demo.exec("cat /tmp/file") == "/tmp\n"


def test_a_shared_cache_outlives_its_workspaces(mount, engine):
    volume = f"cache-{secrets.token_hex(4)}"
    sbx = mount(f"cache={volume}", image=BUSYBOX)
    sbx.mkdir("one").exec("echo shared >/cache/file")
    sbx.workspace("one").write("status", "destroy")
    assert sbx.mkdir("two").exec("cat /cache/file") == "shared\n"


def test_refused_lines_leave_nothing(mount):
    sbx = mount("pull=never,max_lifetime=1h,allow_image=localhost/*,allow_repo=a/*", image=BUSYBOX)
    for line, error, cause in [
        ("memroy=1G", errno.EINVAL, "did you mean memory?"),
        ("memory=lots", errno.EINVAL, '"lots" is not a size'),
        ("env='A=hush-hush", errno.EINVAL, "quote is never closed"),
        ("image=node:22", errno.EPERM, "allow_image"),
        ("repo=b/c", errno.EPERM, "allow_repo"),
        ("network=host", errno.EPERM, "network=none"),
        ("trust", errno.EPERM, "-o"),
        ("expires=2h", errno.ERANGE, "max_lifetime"),
        ("shell=fish", errno.ENOENT, "lacks fish"),
        ("cpu=4096", errno.EINVAL, "CPUs"),
    ]:
        with raises_errno(error):
            sbx.create("demo", line)
        assert cause in sbx.log().splitlines()[-1]
    assert "hush-hush" not in sbx.log()
    assert (sbx.names(), sbx.containers(), sbx.volumes()) == ([], [], [])


def test_locked(mount):
    sbx = mount("locked", f"allow_image={BUSYBOX}", image=BUSYBOX)
    for line in ["run_as=0:0", "memory=8G", "grace=never", f"image={DEBIAN}"]:
        with raises_errno(errno.EPERM):
            sbx.create("demo", line)
    assert sbx.create("demo", f"image={BUSYBOX} run=7 env=A=b expires=1h").exec("echo $A") == "b\n"


def test_the_default_image(mount, private_engine):
    sbx = mount("pull=never", image=None, engine=private_engine)
    with raises_errno(errno.ENOENT):
        sbx.create()
    assert "buildpack-deps:trixie" in sbx.log()

    private_engine.docker("tag", private_engine.image(BUSYBOX), "localhost/sbxfs-dev")
    assert sbx.remount("pull=always").create().info()["image"] == "localhost/sbxfs-dev"


def test_running_out_of_memory_is_logged(mount):
    sbx = mount("memory=16M", image=BUSYBOX)
    with raises_errno(errno.EREMOTEIO, errno.EIO):
        sbx.mkdir().exec("dd if=/dev/zero of=/dev/null bs=200M count=1")
    wait_for(lambda: "demo: out of memory" in sbx.log())
    assert sbx.workspace("demo").exec("echo alive") == "alive\n"
