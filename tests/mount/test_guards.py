"""Neither links nor git let a workspace's files reach out to the host."""

import errno
import os
import sys

import pytest

from rig import USER, as_user, raises_errno, run
from rig.callers import started

NOBODY = 65534
IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "secret"
    path.write_text("the host's")
    return path


def climb(workspace, depth, target):
    """The relative path that would lead from `depth` directories down in workspace/ to `target`."""
    return os.path.relpath(target, workspace.files.joinpath(*["d"] * depth))


def assert_contained(workspace, path):
    assert not path.exists()
    assert os.path.realpath(path).startswith(f"{workspace.path}/")


def test_links_that_lead_out_dangle(transport_ws, secret):
    ws = transport_ws
    targets = [secret, "/", "../exec", "../../.ctl", ws / "exec", climb(ws, 0, secret)]
    ws.exec("\n".join(f"ln -s {target} {count}" for count, target in enumerate(targets)))
    for count in range(len(targets)):
        assert_contained(ws, ws.files / str(count))


def test_a_chain_of_links_does_not_climb(ws):
    ws.exec("mkdir d; ln -s .. d/up; ln -s d/up/../exec via; ln -s . here; ln -s here/../exec via2")
    assert (ws.files / "d" / "up").samefile(ws.files)
    assert_contained(ws, ws.files / "via")
    assert_contained(ws, ws.files / "via2")


def test_links_that_stay_inside_work(ws):
    target = "../.pnpm/a@1/node_modules/a"
    ws.exec(
        f"mkdir -p n/.bin n/.pnpm/a@1/node_modules; echo ok > n/.pnpm/a@1/node_modules/a\n"
        f"ln -s {target} n/.bin/a; ln -s /workspace/n/.bin/a absolute"
    )
    assert os.readlink(ws.files / "n" / ".bin" / "a") == target
    assert (ws.files / "absolute").read_text() == "ok\n"


@pytest.mark.parametrize("side", ["inside", "host"])
@pytest.mark.parametrize(
    "change, path", [("mv a/b/l l", "l"), ("ln a/b/l l", "l"), ("mv a/b b", "b/l")]
)
def test_a_cached_link_is_judged_where_it_is_now(ws, side, change, path):
    ws.exec("mkdir -p a/b; echo inner > exec; ln -s ../../exec a/b/l")
    assert (ws.files / "a" / "b" / "l").read_text() == "inner\n"
    ws.exec(change) if side == "inside" else run("sh", "-c", change, cwd=ws.files)
    assert_contained(ws, ws.files / path)


def test_a_cached_link_leads_nowhere_once_its_depth_is_unknown(ws):
    ws.exec("mkdir -p a/b/c un/seen; echo inner > status; ln -s ../../../status a/b/c/l")
    directory = os.open(ws.files / "a/b/c", os.O_RDONLY)
    try:
        assert os.readlink("l", dir_fd=directory) == "../../../status"
        ws.exec("mv a/b/c un/seen")
        (ws.files / "a/b").rename(ws.files / "b")
        with raises_errno(errno.ESTALE):
            os.stat("l", dir_fd=directory)
    finally:
        os.close(directory)


def test_a_directory_moved_up_and_down_during_lookups_leads_nowhere(ws):
    ws.exec("mkdir -p a/b; echo inner > status; ln -s ../../status a/b/l")
    (ws.files / "mover").write_text('rename("a/b", "b"), rename("b", "a/b") until -e "end"')
    seen = set()
    with started(ws, "sh", "-c", "echo 'perl mover' > exec") as moving:
        for _ in range(300):
            for path in ("a/b/l", "b/l"):
                try:
                    seen.add((ws.files / path).read_text())
                except OSError:
                    seen.add(None)
        (ws.files / "end").touch()
        assert moving.wait() == 0
    assert None in seen and seen <= {None, "inner\n"}


def test_links_made_by_host_tools_are_guarded_too(ws, secret):
    ws.exec(f"mkdir t; ln -s {secret} t/absolute; ln -s {climb(ws, 1, secret)} t/relative")
    ws.exec("tar -cf t.tar t; rm -r t")
    run("tar", "-xf", "t.tar", cwd=ws.files)
    for name in ("absolute", "relative"):
        assert_contained(ws, ws.files / "t" / name)


def test_guarded_links_are_turned_back_when_copied_in(ws, tmp_path):
    targets = ["/usr/bin/env", "../../100%/x", "/workspace/f", "f"]
    ws.exec("mkdir t\n" + "\n".join(f"ln -s {t} t/{n}" for n, t in enumerate(targets)))
    run("cp", "-a", ws.files / "t", tmp_path)
    run("cp", "-a", tmp_path / "t", ws.files / "back")
    assert ws.inside("readlink back/*").stdout.split() == targets


def git(directory, *arguments, user=None, **options):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = [*as_user(user), "git", *IDENTITY, "-C", directory, *arguments]
    return run(*command, env=environment, **options)


@pytest.mark.parametrize(
    "make, where",
    [
        ("git init -q .", "."),
        ("git init -q a/b", "a/b/src"),
        ("git init -q --bare a/b", "a/b/refs"),
        ("git init -q real; echo 'gitdir: ../real/.git' > a/.git", "a"),
        ("git init -q --bare real; ln -s ../real a/.git", "a"),
        ("git init -q --bare .", "."),
    ],
)
def test_host_git_does_not_take_a_workspaces_config(transport_ws, tmp_path, make, where):
    ws = transport_ws
    ws.exec(f"mkdir -p {where}")
    run("ls", "-lR", ws.files)  # cached while it is harmless
    ws.exec(f"{make}; git -C {where} config alias.probe '!touch {tmp_path}/ran'")
    assert "dubious ownership" in git(ws.files / where, "status", check=False).stderr
    git(ws.files / where, "probe", check=False)
    assert not (tmp_path / "ran").exists()


# Each is run inside in the middle of a clone, and would have git run the command $1 on the host.
SABOTAGE = {
    "hook": 'printf "#!/bin/sh\\n$1" > x/.git/hooks/post-checkout; chmod +x x/.git/hooks/*',
    "setting": 'git -C x config filter.f.smudge "$1"',
    "setting-in-place": """printf '[filter "f"]smudge=%s\\n' "$1" >> x/.git/config""",
    "included": 'cp -a x/.git y; git --git-dir=y config core.alternateRefsCommand "$1"; '
    "cp -a y z; echo ../../z/objects > y/objects/info/alternates; "
    "echo ../../y > x/.git/commondir",
    "swapped": 'cp -a x/.git y; git --git-dir=y config filter.f.smudge "$1"; '
    "rm -r x/.git; ln -s ../y x/.git",
}


@pytest.fixture
def source(tmp_path):
    git(tmp_path, "init", "-q", "source")
    for name in ("a", "config", "config.lock"):
        (tmp_path / "source" / name).write_text("text\n")
    (tmp_path / "source" / ".gitattributes").write_text("a filter=f\n")
    (tmp_path / "source" / "link").symlink_to("a")
    git(tmp_path / "source", "add", ".")
    git(tmp_path / "source", "commit", "-qm", "first")
    return tmp_path / "source"


@pytest.mark.parametrize("option", ["transport=agent", "trust"])
@pytest.mark.parametrize("how", SABOTAGE)
def test_a_host_clone_runs_nothing_that_the_workspace_adds(shared, source, tmp_path, how, option):
    ws = shared(option)
    (ws.files / "sabotage").write_text(f"set 'touch {tmp_path}/ran'; {SABOTAGE[how]}")
    meanwhile = f"echo 'sh sabotage' > {ws / 'exec'} && touch {tmp_path}/done"

    server = f"--upload-pack={meanwhile}; git-upload-pack"
    git(tmp_path, "clone", server, f"file://{source}", ws.files / "x", check=False)
    assert (tmp_path / "done").exists()
    assert (tmp_path / "ran").exists() == (option == "trust")


def test_a_git_that_a_clones_filter_starts_is_guarded_too(ws, source, tmp_path):
    """git-lfs is such a filter."""
    (ws.files / "sabotage").write_text(f"git -C x config alias.probe '!touch {tmp_path}/ran'")
    smudge = f"echo 'sh sabotage' > {ws / 'exec'} && touch {tmp_path}/done; git probe; cat"
    git(tmp_path, "-c", f"filter.f.smudge={smudge}", "clone", source, ws.files / "x", check=False)
    assert (tmp_path / "done").exists() and not (tmp_path / "ran").exists()


def test_a_host_clone_leaves_no_git_running_in_the_background(ws, source, tmp_path):
    """That one would no longer be known as the clone's."""
    git(source, "config", "uploadpack.allowFilter", "true")
    trace = tmp_path / "trace"
    ws.exec("mkdir -p litter; for i in $(seq 99); do touch litter/$(printf %038d $i); done")
    litter = f"echo 'cp -rT litter y/.git/objects/17' > {ws / 'exec'}; git-upload-pack"
    clone = ["clone", "--filter=blob:none", f"file://{source}", ws.files / "y"]
    environment = {"PATH": os.environ["PATH"], "GIT_TRACE": str(trace)}
    run("git", "-c", f"remote.origin.uploadpack={litter}", *clone, env=environment)
    assert (ws.files / "y" / "a").read_text() == "text\n"
    assert "git maintenance" in trace.read_text() and "git gc" not in trace.read_text()


@pytest.mark.parametrize(
    "sabotage, then",
    [
        ("ln -f first/config.lock x/config.lock", "os.rename('x/config.lock', 'x/config')"),
        ("ln x/config config", "path = 'config'"),
    ],
    ids=["from-a-checkout", "to-another-depth"],
)
def test_what_git_wrote_cannot_be_moved_into_place(ws, source, tmp_path, sabotage, then):
    """The moments are too short to hit in a real git, so Python goes by its name."""
    git(tmp_path, "clone", "-q", source, ws.files / "first")
    (tmp_path / "git-init").symlink_to(sys.executable)
    script = f"""if True:
        import os, pathlib
        os.mkdir('x'); pathlib.Path('x/config.lock').write_text('own')
        os.rename('x/config.lock', path := 'x/config'); print(open(path).read())
        pathlib.Path('../exec').write_text('{sabotage}\\n')
        {then}; print(open(path).read())"""
    result = run(tmp_path / "git-init", "-c", script, cwd=ws.files, check=False)
    assert result.stdout == "own\n" and "PermissionError" in result.stderr


def test_a_host_clone_can_be_sparse_and_take_settings_from_a_template(ws, source, tmp_path):
    (tmp_path / "template").mkdir()
    (tmp_path / "template" / "config").write_text("[from]template=yes\n")
    git(tmp_path, "clone", "-q", "--sparse", source, ws.files / "x")
    git(tmp_path, "clone", "-q", "--template=template", source, ws.files / "y")
    shown = ws.exec("git -C x config core.sparseCheckout; git -C y config from.template")
    assert shown == "true\nyes\n"


def test_host_git_can_make_repositories_of_every_kind(ws, source, tmp_path):
    files = ws.files
    git(tmp_path, "clone", "-q", f"file://{source}", files / "cloned")
    git(tmp_path, "clone", "-q", "--bare", source, files / "bare")
    git(tmp_path, "init", "-q", files / "new")
    git(source, "worktree", "add", "-q", files / "linked")
    local = ["-c", "protocol.file.allow=always"]
    git(tmp_path, "clone", "-q", source, "outer")
    git(tmp_path / "outer", *local, "submodule", "-q", "add", source, "sub")
    git(tmp_path / "outer", "commit", "-qm", "second")
    git(tmp_path, *local, "clone", "-q", "--recurse-submodules", "outer", files / "outer")
    assert (files / "outer" / "sub" / "a").read_text() == "text\n"
    assert (files / "linked" / "link").read_text() == "text\n"
    shown = ws.exec(
        "git -C cloned status -s; git -C new status -s; git -C bare log --format=%s"
    )
    assert shown == "first\n"


@pytest.mark.parametrize("init", ["init", "init-db"])
def test_host_git_init_leaves_an_existing_repository_alone(ws, tmp_path, init):
    git(ws.files, "init", "-q")
    ws.exec(f"printf '[init]templateDir={tmp_path}\\n' >> .git/config")
    (tmp_path / "private").touch()
    assert git(ws.files, init, check=False).returncode != 0
    assert "making a repository" in ws.mount.log()
    assert ws.exec("test ! -e .git/private; git config init.templateDir") == f"{tmp_path}\n"


def test_consent_lets_host_git_in(ws, tmp_path):
    ws.exec("git init -q .")
    assert (ws.files / ".git").stat().st_uid == NOBODY
    (tmp_path / ".gitconfig").write_text(f"[safe]\ndirectory = {ws.files}\n")
    run("git", "-C", ws.files, "status", env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})


def test_with_consent_host_git_clones_out_of_and_within_a_repository(ws, source, tmp_path):
    (tmp_path / ".gitconfig").write_text('[safe]directory=*\n[protocol "file"]allow=always\n')
    script = f"""set -e
        git clone -q {source} repo; git clone -q repo {tmp_path}/out
        git clone -q file://$PWD/repo {tmp_path}/served
        cd repo; git submodule -q add {source} sub; git {" ".join(IDENTITY)} commit -qm second
        git clone -q {source} nested; git init -q new; git worktree add -q ../linked
        git worktree add -q {tmp_path}/away; git -C {tmp_path}/away worktree list > /dev/null
        cd ..; git clone -q --recurse-submodules repo again
        git clone -q file://$PWD/linked {tmp_path}/third
        cat {tmp_path}/out/a {tmp_path}/served/a {tmp_path}/third/a repo/nested/a again/sub/a"""
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    result = run("sh", "-c", script, cwd=ws.files, env=environment)
    assert (result.stdout, result.stderr) == ("text\n" * 5, "")


@pytest.mark.parametrize("user", [None, USER])
def test_repositories_can_be_cloned_and_copied_in(mount, user):
    sbx = mount(user=user)
    source, files = sbx.dir / "source", sbx / "demo" / "workspace"
    script = f"""set -e
        mkdir {source} {sbx / "demo"}; cd {source}; git init -q .; echo a > a; git add a
        git {" ".join(IDENTITY)} commit -qm first; git clone -q --bare . ../bare
        git clone -q . {files}/cloned; cp -a . {files}/copied; cp -a ../bare {files}/bare
        cp -a {files}/copied {files}/again; tar -c . | (mkdir {files}/tar; tar -x -C {files}/tar)
        echo 'for d in *; do git -C $d log --format=%s; done; find . ! -user 0' > {files}/../exec
        cat {files}/../output"""
    result = run(*as_user(user), "sh", "-c", script, env={"PATH": os.environ["PATH"]})
    assert result.stdout == "first\n" * 5


def test_trust_turns_both_guards_off(shared, secret):
    ws = shared("trust")
    ws.exec(f"git init -q .; ln -s {secret} out")
    assert (ws.files / "out").read_text() == "the host's"
    git(ws.files, "status")


def test_the_mount_is_nosuid_nodev_and_private(ws):
    flags = os.statvfs(ws.files).f_flag
    assert flags & os.ST_NOSUID and flags & os.ST_NODEV
    assert "denied" in run(*as_user(USER), "ls", ws.files, check=False).stderr
