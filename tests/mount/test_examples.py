"""Everything in examples/, run as its README says."""

import json
import os
import re
import shutil

import pytest

from rig import BUSYBOX, DEBIAN, ROOT, run

EXAMPLES = ROOT / "examples"


def test_the_ci_matrix_reports_each_image_and_releases_its_workspaces(mount, engine, tmp_path):
    sbx = mount("pull=never")
    (tmp_path / "check").write_text("echo checking; test -e /etc/debian_version")
    images = [DEBIAN, engine.image(BUSYBOX), "localhost/missing"]
    script = EXAMPLES / "ci-matrix/matrix.sh"
    result = run(script, sbx.path, "sh check", *images, cwd=tmp_path, check=False)

    debian, busybox, missing = result.stdout.split("== ")[1:]
    assert debian == f"{DEBIAN}: passed\nchecking\n"
    assert busybox.startswith(f"{BUSYBOX}: FAILED\nchecking\n")
    assert missing.startswith("localhost/missing: FAILED\n") and "pull=never" in missing
    assert result.returncode == 1
    assert sbx.names() == sbx.volumes() == []


def call_tools(sbx, *calls):
    lines = "".join(json.dumps(call) + "\n" for call in calls)
    result = run(EXAMPLES / "agent-tools/tools.py", sbx.path, "task", input=lines)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_agents_tools_work_and_stay_beneath_the_workspace(mount, tmp_path):
    sbx = mount("locked", image=BUSYBOX)
    secret = tmp_path / "secret"
    secret.write_text("the host's")
    links = f"ln -s . here; ln -s .. up; ln -s ../exec shell; ln -s {secret} host; mkfifo fifo"
    answers = call_tools(
        sbx,
        {"tool": "write_file", "path": "src/it's.sh", "text": "echo hello; exit 3\n"},
        {"tool": "read_file", "path": "/workspace/src/it's.sh"},
        {"tool": "list_directory"},
        {"tool": "run", "command": 'sh "src/it\'s.sh"'},
        {"tool": "run", "command": links},
        {"tool": "run", "command": "yes | head -c 100000"},
    )
    assert [answer["result"] for answer in answers] == [
        *(None, "echo hello; exit 3\n", ["src"], "hello\n[exit code 3]\n", "[exit code 0]\n"),
        "y\n" * 32768 + "\n[cut]",
    ]

    paths = ["../status", "here/../../status", "up/status", "shell", "host", "fifo", str(secret)]
    paths += ["/workspace/../status", "/workspace2/x", "a\0b", 7]
    answers = call_tools(
        sbx,
        *({"tool": "write_file", "path": path, "text": "destroy\n"} for path in paths),
        *({"tool": "read_file", "path": path} for path in [*paths, "here/../status"]),
        {"tool": "list_directory", "path": "up"},
        {"tool": "locate", "path": "."},
        "not a call",
    )
    assert [list(answer) for answer in answers] == [["error"]] * (2 * len(paths) + 4)
    assert sbx.workspace("task").read("status") == "running"
    assert secret.read_text() == "the host's"

    sbx.remount("locked", "trust")
    refusal = run(EXAMPLES / "agent-tools/tools.py", sbx.path, "task", check=False)
    assert refusal.returncode == 1 and "without trust" in refusal.stderr


def test_the_dev_server_serves_what_the_host_edits(mount, engine):
    sbx = mount(image=BUSYBOX)
    output = run(EXAMPLES / "dev-server/serve.sh", sbx.path, BUSYBOX).stdout
    advice = dict(line.split(maxsplit=1) for line in output.splitlines())

    def fetch():
        return run(*engine.enter, "curl", "-fsS", "--noproxy", "*", advice["open"]).stdout

    assert "Hello from a workspace" in fetch()
    with open(advice["edit"], "w") as page:
        page.write("edited")
    assert fetch() == "edited"
    run("sh", "-c", advice["end"])
    assert sbx.names() == []


@pytest.fixture
def builder(shared):
    """A workspace with this machine's make and tcc, which spares downloading a compiler."""
    workspace = shared("env=CC=tcc")
    if workspace.inside("command -v tcc", check=False).returncode != 0:
        listed = run("dpkg-query", "--listfiles", "make", "tcc", "libc6-dev").stdout.splitlines()
        files = [name for name in listed if name.startswith("/usr/") and os.path.isfile(name)]
        archive = run("tar", "-c", *files, text=False).stdout
        workspace.inside("tar -x -C /", input=archive, text=False)
    return workspace


def test_the_makefile_builds_in_a_workspace(builder, on_path, tmp_path):
    project = shutil.copytree(EXAMPLES / "make", tmp_path / "make")
    make = ["make", "-C", project, f"WORKSPACE={builder.name}", "CC=tcc"]
    env = {**on_path, "SBXFS_MOUNT": str(builder.mount.path)}
    run(*make, env=env)
    assert run(project / "hello").stdout == builder.exec("./hello") == "built in a workspace\n"

    (project / "hello").unlink()
    (project / "hello.c").write_text("not C")
    failure = run(*make, env=env, check=False)
    assert failure.returncode == 2 and "hello.c:1" in failure.stderr
    assert not (project / "hello").exists()


@pytest.fixture
def broken_project(builder):
    (builder.files / "src").mkdir()
    (builder.files / "src/a.c").write_text("/* vim: set tabstop=3: */\nint a = missing;\n")
    (builder.files / "Makefile").write_text("all:\n\t@$(CC) -c /workspace/src/a.c\n")
    return builder.files


def test_vim_builds_inside_and_jumps_to_the_error(broken_project, on_path, tmp_path):
    source, report = broken_project / "src/a.c", tmp_path / "report"
    facts = "[expand('%:p'), line('.'), &tabstop, &swapfile]"
    run(
        *("vim", "-es", "-N", "-u", EXAMPLES / "editors/sbxfs.vim", "-i", "NONE"),
        *("--cmd", "set modeline", "-c", "1", "-c", "silent make"),
        *("-c", f"call writefile([json_encode({facts})], '{report}')", "-c", "qa!", source),
        env={**on_path, "HOME": str(tmp_path)},
    )
    assert json.loads(report.read_text()) == [str(source), 2, 8, 0]


def test_vs_codes_task_and_terminal_run_inside(broken_project, on_path):
    def load(name):
        return json.loads((EXAMPLES / "editors/vscode" / name).read_text())

    (task,) = load("tasks.json")["tasks"]
    result = run(task["command"], *task["args"], cwd=broken_project, env=on_path, check=False)
    pattern = task["problemMatcher"]["pattern"]
    problem = re.match(pattern["regexp"], result.stderr.splitlines()[0])
    assert problem.group(pattern["file"], pattern["line"]) == ("src/a.c", "2")

    settings = load("settings.json")
    default = settings["terminal.integrated.defaultProfile.linux"]
    profile = settings["terminal.integrated.profiles.linux"][default]
    result = run(profile["path"], *profile["args"], cwd=broken_project, env=on_path, input="pwd\n")
    assert result.stdout == "/workspace\n"
