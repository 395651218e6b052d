import os
import shutil

import pytest
from harness import assert_refused, tree


@pytest.mark.as_root
def test_the_project_is_readable_but_writable_only_on_request(sfw):
    sfw.write("a", "old")
    done = sfw.sh("pwd; cat a; echo new >a")
    assert done.stdout == f"{sfw.project}\nold"
    assert "Read-only" in done.stderr
    assert sfw.sh("echo new >a && touch b", "--rw", ".").returncode == 0
    assert (sfw.project / "a").read_text() == "new\n"
    assert (sfw.project / "b").stat().st_uid == (sfw.uid or os.getuid())


def test_all_else_is_absent_until_it_is_mounted(sfw):
    secret = sfw.write("../notes/a", "secret").resolve()
    assert sfw.sh(f"cat {secret} /etc/shadow /etc/machine-id").stdout == ""
    assert sfw.sh(f"cat {secret}", "--ro", secret.parent).stdout == "secret"
    assert (
        sfw.sh("cat /data/a /b", "--ro", "../notes:/data", f"--ro={secret}:/b").stdout
        == "secret" * 2
    )


@pytest.mark.as_root
def test_the_system_is_read_only_and_scratch_is_private(sfw):
    script = "for p in / /usr /etc /tmp /dev/shm $HOME; do touch $p/sfw-x 2>&- && echo $p; done"
    assert sfw.sh(script).stdout.split() == ["/tmp", "/dev/shm", str(sfw.home)]
    assert sfw.sh("test -e /tmp/sfw-x").returncode == 1


def test_ls_is_silent_about_links(sfw):
    done = sfw.sh("ls -l / /usr/bin >/dev/null && whoami >/dev/null && getent hosts localhost")
    assert (done.returncode, done.stderr) == (0, "")


def test_no_cwd_and_workdir(sfw):
    sfw.write("sub/a", "x")
    assert sfw.sh(f"pwd; cat {sfw.project}/sub/a", "--no-cwd").stdout == f"{sfw.home}\n"
    assert sfw.sh("cat a", "-w", "sub").stdout == "x"
    assert_refused(sfw.sh("echo ran", "-w", "/nowhere"), "/nowhere")


@pytest.mark.parametrize("where", ["home", "/", "/tmp"])
def test_a_broad_working_directory_is_not_mounted(sfw, where):
    secret = sfw.write("../diary", "secret").resolve()
    done = sfw.sh(f"pwd; cat {secret} 2>&-", cwd=sfw.home if where == "home" else where)
    assert done.stdout == f"{sfw.home}\n"
    assert done.stderr.count("\n") == 1
    assert "not mounted" in done.stderr


def test_a_named_home_is_mounted_without_its_credentials(sfw):
    for name in (".ssh/id", ".netrc", ".cargo/credentials.toml", ".config/gh/hosts.yml"):
        sfw.write(sfw.home / name, "secret")
    sfw.write(sfw.home / "diary", "public")
    script = "cat diary .ssh/id .netrc .cargo/credentials.toml .config/gh/hosts.yml"
    assert sfw.sh(script, "--ro", ".", cwd=sfw.home).stdout == "public"
    assert sfw.sh(script, "--ro", ".", "--ro", ".ssh", cwd=sfw.home).stdout == "publicsecret"
    assert sfw.sh(script, "--ro", ".", "--ro", ".ssh/id", cwd=sfw.home).stdout == "publicsecret"


@pytest.mark.as_root
def test_a_mount_of_the_root_hides_credentials_state_and_processes(sfw):
    sfw.write(sfw.home / ".aws/credentials", "secret")
    sfw.write("a", "public")
    done = sfw.sh(
        f"cd /host; cat .{sfw.project}/a; find .{sfw.home}/.aws .{sfw.state} proc -mindepth 1",
        "--ro=/:/host",
    )
    assert (done.stdout, done.stderr) == ("public", "")


@pytest.mark.as_root
def test_hide(sfw):
    sfw.write(".env", "secret")
    sfw.write("keys/a", "secret")
    assert sfw.sh("cat .env keys/*", "--show=.env").stdout == "secretsecret"
    hidden = ["--hide", ".env", "--hide", "keys", "--hide", "missing"]
    assert sfw.sh("cat .env keys/* /b/.env", *hidden, "--ro", ".:/b").stdout == ""
    assert not (sfw.project / "missing").exists()


@pytest.mark.as_root
def test_a_hidden_file_stays_hidden_when_the_host_replaces_it(sfw):
    sfw.write(".env", "secret")
    read, write = os.pipe()
    with sfw.start("run", "--hide=.env", "sh", "-c", "echo; read x; cat .env", stdin=read) as run:
        run.stdout.readline()
        sfw.write("new", "secret").rename(sfw.project / ".env")
        os.close(write)
        assert run.stdout.read() == b""
    os.close(read)


@pytest.mark.as_root
def test_a_rename_does_not_defeat_a_guard(sfw):
    sfw.write("a/b/key", "secret")
    script = "mv a c || mv a/b a/c || mv a/b/key k || rm a/b/key || echo held; touch a/b/new"
    assert sfw.sh(script, "--rw", ".", "--hide", "a/b/key").stdout == "held\n"
    assert (sfw.project / "a/b/new").exists()
    assert sfw.sh("mv a c", "--rw", ".").returncode == 0


@pytest.mark.parametrize("git", [".git", "vendor/lib/.git"])
def test_git_stays_read_only_unless_named(sfw, git):
    sfw.folder(f"{git}/hooks")
    script = f"echo x >{git}/hooks/pre-commit || mv {git} moved || mv vendor moved"
    assert sfw.sh(script, "--rw", ".").returncode != 0
    assert sfw.sh(script, "--rw", ".", "--rw", git).returncode == 0
    assert (sfw.project / git / "hooks/pre-commit").exists()


def test_nothing_is_created_in_the_users_folders(sfw):
    sfw.write("a/b", "x")
    before = tree(sfw.home)
    assert sfw.sh("true", "--rw", ".", "--hide", "a/b").returncode == 0
    assert_refused(sfw.sh("true", "--rw", ".", "--ro", f"a:{sfw.project}/new"), "does not exist")
    assert tree(sfw.home) == before
    assert list((sfw.state / "live").iterdir()) == []


@pytest.mark.parametrize(
    "mount",
    ["missing", "a:/proc", "a:/dev", "a:/sys/x", "a:/tmp", "a:/", "a:/.sfw-sandbox", "a:relative"]
    + ["a:/tmp/../proc", "a:/data:ro", "/proc:/p", ""],
)
def test_bad_mounts(own_sfw, mount):
    own_sfw.folder("a")
    assert_refused(own_sfw.sh("echo ran", "--ro", mount))


def test_the_workers_python_cannot_be_replaced(sfw):
    sfw.folder("a")
    python = sfw.json("run", "--dry-run", "--json")["spec"]["process"]["args"][0]
    assert_refused(sfw.sh("echo ran", "--ro", f"a:{os.path.dirname(python)}"), "worker")


def test_odd_names_can_be_mounted(sfw):
    folder = sfw.write('../a:b, "é\\/f', "x").parent.resolve()
    assert sfw("run", "--ro", folder, "cat", folder / "f").stdout == "x"
    assert sfw("run", "--ro", f"{folder}:/d", "cat", "/d/f").stdout == "x"


def test_a_path_through_the_users_own_link_works_inside(sfw):
    sfw.write("a", "x")
    link = sfw.base / "link"
    link.symlink_to(sfw.project)
    assert sfw("run", "cat", link / "a", cwd=link, env={"PWD": str(link)}).stdout == "x"


def test_a_link_in_the_project_cannot_redirect_a_mount(sfw):
    target = sfw.write("../private/a", "secret").parent.resolve()
    (sfw.project / "build").symlink_to(target)
    assert sfw.sh("cat build/a").stdout == ""
    assert_refused(sfw.sh("cat build/a", "--rw", "build"), "link", str(target))
    assert sfw.sh("cat build/a", "--rw", target).stdout == "secret"


def test_the_launcher_stays_read_only_unless_named(sfw):
    runsc = sfw.folder("tools") / "runsc"
    shutil.copy(sfw.env["SFW_SANDBOX_RUNSC"], runsc)
    env = {"SFW_SANDBOX_RUNSC": str(runsc)}
    assert sfw.sh("rm tools/runsc || mv tools b || echo held", "--rw=.", env=env).stdout == "held\n"
    assert sfw.sh("chmod 700 tools/runsc", "--rw=.", env=env).returncode == 1
    named = sfw.sh("chmod 700 tools/runsc", "--rw=.", "--rw=tools/runsc", env=env)
    assert named.returncode == 0 and "next run executes" in named.stderr
    venv = os.path.dirname(os.path.dirname(sfw.program))
    assert sfw.mounts("--rw", os.path.dirname(venv))[venv] == "ro"


def test_type_cache(sfw):
    cache = sfw.base / "types" / "new"
    script = 'echo $SFW_TYPE_CACHE; echo x >>"${SFW_TYPE_CACHE#*:}/a"'
    assert_refused(sfw.sh(script, env={"SFW_TYPE_CACHE": f"ro:{cache}"}), "SFW_TYPE_CACHE")
    assert_refused(sfw.sh(script, env={"SFW_TYPE_CACHE": str(cache)}), "rw:DIR")
    for mode in ("rw", "ro"):
        assert (
            sfw.sh(script, env={"SFW_TYPE_CACHE": f"{mode}:{cache}"}).stdout == f"{mode}:{cache}\n"
        )
    assert (cache / "a").read_text() == "x\n"


def test_a_long_state_path_leaves_no_socket_elsewhere(sfw):
    state = sfw.base / ("s" * 120)
    done = sfw.sh("echo $SFW_SANDBOX_ID", env={"SFW_SANDBOX_STATE_DIR": str(state)})
    assert done.returncode == 0
    for folder in ("/run", "/tmp"):
        assert not os.path.exists(f"{folder}/runsc-{done.stdout.strip()}.sock")
