"""An image as the root: its settings, real root, and the features that it must not lose."""

import asyncio
import json

import pytest
from agents import connected
from harness import assert_refused, eventually, tree
from imaged import python_layout, store_busybox, store_python
from images import busybox_layout, directory, file, symlink
from origin import TOKEN, origin
from servers import serving

import sfw_sandbox
from sfw_sandbox import Config, SandboxError


@pytest.mark.as_root
@pytest.mark.without_unshare
def test_root_is_real_and_its_changes_go_with_the_sandbox(sfw):
    image = store_busybox(sfw)
    sfw.write("a", "host's\n")
    script = """
        id -u; pwd; cat a; echo new:x:2000:2000::/:/bin/sh >>/etc/passwd
        echo x >/bin/mine; chown new /bin/mine
        chmod 4755 /bin/mine; stat -c '%U %a' /bin/mine; su new -c 'id -u; touch /bin/no' 2>&1
    """
    lines = sfw.sh(script, image).stdout.splitlines()
    assert lines[:5] == ["0", str(sfw.project), "host's", "new 4755", "2000"]
    assert "Permission denied" in lines[5]
    assert sfw.sh("ls /bin/mine; grep new /etc/passwd", image).stdout == ""


def test_the_images_settings_apply_as_in_docker(sfw):
    env = ["PATH=/bin", "A=image's", "TERM=vt100"]
    settings = {"Entrypoint": ["echo", "entry"], "Cmd": ["usual"], "WorkingDir": "/srv/new"}
    image = store_busybox(sfw, Env=env, User="app", **settings)
    assert sfw("run", image).stdout == "entry usual\n"
    assert sfw("run", image, "other").stdout == "entry other\n"
    assert sfw("run", image, "--entrypoint=pwd", "--no-cwd").stdout == "/srv/new\n"
    assert sfw("run", image, "--entrypoint=", "pwd").stdout == f"{sfw.project}\n"
    assert_refused(sfw("run", image, "--entrypoint="), "has no command")
    show = "echo $A $TERM $HOME $LANG $PATH $CI; id"
    done = sfw.sh(show, image, "--entrypoint=", env={"TERM": "xterm", "CI": "1"})
    assert (
        done.stdout
        == "image's vt100 /home/app /bin 1\nuid=1234(app) gid=1234(app) groups=1234(app)\n"
    )
    done = sfw.sh("echo $A $HOME; id -u", image, "--entrypoint=", "-eA=own", "--user=root")
    assert done.stdout == "own /root\n0\n"
    assert sfw("run", image, "--entrypoint=pwd", "-w/made/here").stdout == "/made/here\n"
    run = sfw("run", "-d", image).stdout.strip()
    sfw("wait", run)
    assert sfw("logs", run).stdout == "entry usual\n"
    facts = sfw.json("run", "--dry-run", "--json", image)
    assert (facts["argv"], facts["user"], facts["image"]["name"]) == (
        ["echo", "entry", "usual"],
        "app",
        "bb",
    )


def test_mistakes_get_one_line(sfw):
    image = store_busybox(sfw, file("data"), symlink("loop", "/proc/self"))
    sfw.folder("d")
    assert_refused(sfw.sh("true", image, "--user=absent"), "no user or group absent")
    assert_refused(sfw.sh("true", "--user=app"), "without --image")
    assert_refused(sfw.sh("true", "--entrypoint=a"), "add --image")
    assert_refused(sfw.sh("true", image, "--ro=d:/data"), "cannot mount at /data in this image")
    assert_refused(sfw.sh("true", image, "--ro=d:/data/x"), "a file on the way")
    assert_refused(sfw.sh("true", image, "--ro=d:/loop"), "leads to /proc/self")
    assert_refused(sfw.sh("true", "--image=absent", "--pull=never"), "absent")
    assert_refused(sfw("run", "--dry-run", "--image=absent", "true"), "image pull absent")
    assert sfw("run", image, "python3").returncode == 127
    assert "--image" in sfw.report("sh", "-c", "echo 'sudo: not found'; false")["hints"][0]


@pytest.mark.as_root
@pytest.mark.parametrize("user", ["root", "app", "4321:99"])
def test_the_images_user_owns_the_project_and_nothing_else_changes_hands(sfw, user):
    image = store_busybox(sfw, file("etc/shadow", "closed", mode=0o600), User=user)
    sfw.write("old", "1\n")
    script = "echo 2 >>old; mkdir d; echo 3 >d/new; echo 4 >>d/new; chown 7 old 2>/dev/null; true"
    owners = "stat -c %u . d/new / /etc/hosts /home/app; id -u; cat /etc/shadow"
    own = {"root": "0", "app": "1234", "4321:99": "4321"}[user]
    expected = [own, own, "0", "0", "1234", own, *["closed"] * (user == "root")]
    assert sfw.sh(f"{script}; {owners}", image, "--cow").stdout.split() == expected
    assert not (sfw.project / "d").exists()
    assert sfw("apply").returncode == 0
    applied = tree(sfw.project)
    sfw.bash("rm -r d; echo 1 >old")
    assert sfw.sh(f"{script}; {owners}", image, "--rw=.").stdout.split() == expected
    assert tree(sfw.project) == applied
    assert applied["d/new"] == (0o644, b"3\n4\n")
    assert {path.stat().st_uid for path in sfw.project.rglob("*")} == {sfw.project.stat().st_uid}


@pytest.mark.parametrize("default", ["root", "app"])
def test_each_job_chooses_its_user(sfw, default):
    sfw("create", "--id=box", store_busybox(sfw, User=default))

    def as_user(user, script):
        return sfw("exec", "box", f"--user={user}", "sh", "-c", script)

    accounts = """
        echo new:x:2000:2000::/home/new:/bin/sh >>/etc/passwd; mkdir /home/new; chown new /home/new
        printf 'new:x:2000:\nteam:x:50:other,new\n' >>/etc/group
    """
    assert as_user("root", accounts).returncode == 0
    done = as_user("new", "id -Gn; echo $HOME; echo out >/dev/stdout; touch ~/a /a")
    assert (done.stdout, done.returncode) == ("new team\n/home/new\nout\n", 1)
    assert as_user("5:team", "id -u; id -Gn; echo $HOME").stdout == "5\nteam\n/\n"
    assert sfw("exec", "box", "id", "-un").stdout == f"{default}\n"
    assert_refused(as_user("absent", "true"), "no user or group absent")
    sfw("cp", sfw.write("a"), "box:/tmp/a")
    assert as_user("root", "stat -c %U /tmp/a /home/new/a").stdout == f"{default}\nnew\n"
    # Root may end any job, and a timeout ends any user's.
    late = sfw("exec", "box", "--user=new", "-t0.2", "sh", "-c", "setsid sleep 99 & sleep 99")
    assert late.returncode == 124
    assert "sleep" not in as_user("root", "kill -9 1; ps").stdout
    for name in ("TERM", "STOP", "KILL"):
        as_user("root", f"kill -{name} -1")
    done = sfw("exec", "box", "--user=new", "cat", "/dev/stdin", input="piped")
    assert done.stdout == "piped"
    as_user("root", "rm /dev/null")
    assert sfw("cp", "box:/tmp/a", "b").returncode == 0
    assert (sfw("kill", "box").returncode, sfw("wait", "-t9", "box").returncode) == (0, 143)
    sfw("create", "--id=plain")
    assert_refused(sfw("exec", "plain", "--user=5", "true"), "only in an image")


def test_a_terminal_and_the_shell_with_a_kept_home(sfw):
    entries = file("root/.profile", "own"), file("root/.cache/old", "old"), directory("root/app")
    image = store_busybox(sfw, *entries)
    sfw.bash("git init -q")
    terminal = sfw.terminal()
    terminal.sendline(f"sfw-sandbox shell {image}")
    terminal.expect_exact("(sandbox) $ ")
    terminal.sendline("sed -i s/o/O/ ~/.profile")
    terminal.sendline("tty; echo 1 | tee ~/.cache/new ~/login made /gone; echo $((6*7)) >/dev/tty")
    terminal.expect(r"(?s)/dev/pts/.*42")
    terminal.sendline("sleep 99")
    terminal.expect("sleep 99")
    eventually(lambda: "sleep" in sfw("shell", "ps").stdout)
    terminal.sendintr()
    terminal.sendline("exit")
    terminal.expect_exact("host> ")
    terminal.close()
    sfw("shell", "--stop")
    done = sfw("shell", image, "sh", "-c", "cat ~/.profile ~/.cache/* ~/login made /gone")
    assert done.stdout == "Own1\nold1\n1\n"


def test_the_network_a_secret_and_a_port(own_sfw):
    sfw, image = own_sfw, store_python(own_sfw)
    fetch = (
        "import os, sys, urllib.request as u; "
        "print(u.urlopen(u.Request(sys.argv[1], headers={'X-Api-Key': os.environ['KEY']})).read())"
    )
    with origin(sfw.base) as api, serving(sfw.project) as plain:
        env = {"KEY": TOKEN, "SSL_CERT_FILE": str(api.certificate)}
        command = ["python3", "-c", fetch, api.url + "/hello"]
        done = sfw("run", image, f"--secret=KEY@{api.place}", *command, env=env)
        assert done.stdout == "b'welcome\\n'\n", done
        sfw.write("page", "served")
        get = f"wget -qO- {plain.url}/page"
        assert sfw.sh(get, image).stdout == ""
        assert sfw.sh(get, image, f"--allow-net={plain.address}").stdout == "served"
        assert sfw.sh(get, image, "--network=host").stdout == "served"
    run = sfw("run", "-d", image, "-p0:80", "httpd", "-f").stdout.strip()
    (port,) = sfw.json("status", "--json", run)["ports"]
    eventually(
        lambda: sfw.host("curl", "-s", f"127.0.0.1:{port['host_port']}/page").stdout == "served"
    )


def test_snippets_sessions_and_pools_use_the_images_python(project, tmp_path):
    sfw_sandbox.import_image(python_layout(tmp_path / "layout"), "py")
    config, where = Config(image="py"), "import os, sys\ndef main(): return sys.prefix, os.getuid()"
    assert sfw_sandbox.run_code(where, config).value == ["/opt/python", 0]
    with sfw_sandbox.Sandbox(config) as box:
        assert box.run_code(where, user="app", files={"a": "1"}).value == ["/opt/python", 1234]
        with box.session(user="app") as session:
            session.run("import os; n = os.getuid()")
            assert session.run("n").value == 1234
    with sfw_sandbox.Pool(config.replace(user="app"), 1, reuse=9) as pool:
        assert len({pool.run_code(where, check=True).id for _ in range(3)}) == 1
    with sfw_sandbox.Pool(config, 1, preload=["json"]) as pool:
        sfw_sandbox.remove_image("py")
        assert pool.run_code(where).value == ["/opt/python", 0]
        assert pool.run_code(where, user="app").value == ["/opt/python", 1234]
    with pytest.raises(SandboxError, match="py"):
        sfw_sandbox.run(["true"], config.replace(pull="never"))


@pytest.mark.parametrize(
    ("change", "is_reused"),
    [
        ("mkdir -p /new/d; touch /bin/new /tmp/new /new/d/f /dev/shm/f", True),
        ("echo x >>/etc/passwd", False),
        ("echo x >>/etc/hosts", False),
        ("rm /bin/vi", False),
        ("chown app /bin", False),
        ("chmod 700 /", False),
        ("rmdir /home/app; mkdir /home/app; chown app:app /home/app", False),
        ("touch $(dirname $PWD)/beside", True),
    ],
)
def test_a_reused_sandbox_is_as_new(project, tmp_path, change, is_reused):
    sfw_sandbox.import_image(busybox_layout(tmp_path / "layout"), "bb")
    (project / "kept").write_text("1")
    look = """
        find / -xdev ! -path '/proc*' -exec stat -c '%n %a %u' {} + | sort
        cat /etc/* kept; ls /dev/shm
    """
    config = Config(image="bb", mounts=[sfw_sandbox.Mount(project, writable=True)])
    with sfw_sandbox.Pool(config, 1, reuse=9) as pool:
        before = pool.run(["sh", "-c", look])
        assert pool.run(["sh", "-ec", change], check=True).id == before.id
        after = pool.run(["sh", "-c", look])
    assert (after.stdout, after.id == before.id) == (before.stdout, is_reused)
    assert (project / "kept").exists()


def test_warm_mcp_and_batch(own_sfw):
    sfw, image = own_sfw, store_busybox(own_sfw, file("etc/motd", "first"))
    for _ in range(2):
        assert sfw("run", "--warm", image, "cat", "/etc/motd").stdout == "first"
    store_busybox(sfw, file("etc/motd", "second"))
    assert sfw("run", "--warm", image, "cat", "/etc/motd").stdout == "second"
    job = json.dumps({"argv": ["cat", "/etc/motd"]})
    assert json.loads(sfw("batch", image, "-j1", input=job).stdout)["stdout"] == "second"

    async def ask():
        async with connected(sfw, image) as (_, call):
            return await call("run_command", command="cat /etc/motd")

    assert asyncio.run(ask()).endswith("second")


@pytest.mark.parametrize("flag", ["--rw=.", "--cow"])
def test_what_is_moved_out_of_the_project_into_the_image_comes_back(sfw, flag):
    image = store_busybox(sfw)
    for name in ("data/a", "home", "far", "removed"):
        sfw.write(name, f"only {name}")
    script = """
        mkdir /var/installed; echo other >/var/installed/removed
        mv data /data.bak; mv home ~/; mv far /etc/passwd; rm removed /bin/mv
    """
    assert "is back in it, as data.bak, passwd, home" in sfw.sh(script, image, flag).stderr
    sfw("apply")
    found = {path: content for path, (_, content) in tree(sfw.project).items() if content}
    assert found == {"data.bak/a": b"only data/a", "home": b"only home", "passwd": b"only far"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("chown app ..; mv a ../a.bak", {"a.bak", "d/b", "d/c"}),
        (
            "echo 2 >>a; mv a /tmp/; mkdir -p /var/$(printf 'd/%.0s' $(seq 210))",
            {"a", "d/b", "d/c"},
        ),
        ("echo 2 >>d/b; echo 2 >>d/c; mv d ..", {"a", "d/b", "d/c"}),
        # None of these is a move.
        ("echo 2 >a; cp a ~/; mkdir /stage; cp a /stage/", {"a", "d/b", "d/c"}),
        ("mkdir -p /venv/other; echo 1 >/venv/other/b; rm d/b", {"a", "d/c"}),
        ("cp -a . /var/copy; echo 2 >>a", {"a", "d/b", "d/c"}),
        # This cannot be told from one, but the rest of the copy stays out.
        ("cp -a . /var/copy; rm a", {"copy/a", "d/b", "d/c"}),
    ],
)
def test_only_what_may_have_been_moved_comes_back_to_a_mount(own_sfw, script, expected):
    for name in ("a", "d/b", "d/c"):
        own_sfw.write(name, name * len(expected) + "x" * ord(name[-1]))
    flags = [store_busybox(own_sfw), "--no-cwd", "--rw=.:/srv/app/work", "-w/srv/app/work"]
    assert own_sfw.sh(script, *flags).returncode == 0
    assert {path for path, (_, content) in tree(own_sfw.project).items() if content} == expected
