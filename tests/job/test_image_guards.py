"""Root in an image gains nothing over the host."""

import pytest
from harness import tree
from imaged import store_busybox, store_python
from images import file, symlink

# From each descriptor and link of each process, and from outside a chroot, it climbs to the top.
CLIMBER = """
import glob, os
def look(start):
    for depth in range(12):
        for sign in ("usr/bin/dpkg", "sandbox-init", ".at", ".image"):
            if os.path.exists(f"{start}/{'../' * depth}{sign}"):
                print("reached", start, sign)
for link in glob.glob("/proc/[0-9]*/fd/*") + glob.glob("/proc/[0-9]*/[rc][ow][od]*"):
    look(link)
look("/.sfw-sandbox")
os.mkdir("/jail"); os.chroot("/jail"); look("."); os.chdir("../" * 20); os.chroot("."); look("/")
print("done")
"""


@pytest.mark.without_unshare
@pytest.mark.parametrize("flags", [[], ["--cow", "--tmp-mib=50", "--cache", "--user=app"]])
def test_nothing_of_the_hosts_system_can_be_reached(sfw, flags):
    sfw("create", "--id=box", store_python(sfw), *flags)
    assert sfw("exec", "--user=0", "box", "python3", "-c", CLIMBER).stdout == "done\n"
    assert sfw("exec", "box", "/proc/self/exe", "-V").returncode == 126
    assert sfw.sh("ls /usr/bin/dpkg").returncode == 0


def test_the_worker_loads_no_code_of_the_images(sfw):
    """Each of these files would stop a Python that imported it."""
    library = sfw.host("sh", "-c", "ls -d /usr/lib/python3.*/").stdout.split()
    names = ("select.py", "errno.py", "_thread.py", "encodings/idna.py", "lib-dynload/_ctypes.py")
    traps = [file(f"{place[1:]}{name}", "raise SystemExit") for place in library for name in names]
    flags = [store_busybox(sfw, *traps), "--cow", "--allow-net=a.example.com"]
    assert sfw.sh("touch a", *flags).returncode == 0
    assert sfw("apply").returncode == 0
    assert (sfw.project / "a").exists()


@pytest.mark.as_root
@pytest.mark.without_unshare
@pytest.mark.parametrize("flag", ["--rw=.", "--cow"])
def test_root_makes_no_set_id_file_or_device_on_the_host(sfw, flag):
    script = """
import os, stat
def attempt(act, *arguments):
    try: act(*arguments)
    except OSError: pass
for top in (".", "/tmp"):
    for mode in (0o4755, 0o2755):
        open(f"{top}/changed{mode:o}", "w").close()
        attempt(os.chmod, f"{top}/changed{mode:o}", mode)
        attempt(os.open, f"{top}/made{mode:o}", os.O_CREAT, mode)
        attempt(os.mknod, f"{top}/node{mode:o}", stat.S_IFREG | mode)
    attempt(os.mknod, f"{top}/device", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    attempt(os.mknod, f"{top}/whiteout", stat.S_IFCHR, 0)
    all_rights = b"\\1\\0\\0\\2" + b"\\xff" * 16
    attempt(os.setxattr, f"{top}/changed4755", "security.capability", all_rights)
    attempt(os.chown, f"{top}/changed2755", 7, 7)
print(oct(os.stat("/tmp/changed4755").st_mode), os.stat("/tmp/changed2755").st_uid)
"""
    done = sfw("run", store_python(sfw), flag, "python3", "-c", script)
    assert done.stdout == "0o104755 7\n", done
    sfw("apply", "--force")
    owner = sfw.project.stat().st_uid
    assert len(list(sfw.project.iterdir())) >= 2
    for path in sfw.project.iterdir():
        assert (path.lstat().st_mode & ~0o777, path.lstat().st_uid) == (0o100000, owner)
        assert (
            sfw.host(sfw.python, "-c", f"import os; print(os.listxattr('{path}'))").stdout == "[]\n"
        )


def test_a_setgid_project_still_gives_that_bit_only_to_directories(sfw):
    image = store_busybox(sfw)
    sfw.bash("chmod g+s .")
    sfw.sh("mkdir d; touch f; chmod 2750 d f; chmod 4750 f", image, "--rw=.")
    assert tree(sfw.project) == {"d": (0o2750, False), "f": (0o644, b"")}


@pytest.mark.as_root
def test_root_neither_writes_a_read_only_mount_nor_uncovers_a_secret(sfw):
    image = store_busybox(sfw)
    sfw.write(".env", "K=canary")
    sfw.write("out/.env", "K=canary")
    sfw.write("out/id_rsa", "-----BEGIN RSA PRIVATE KEY-----\ncanary", 0o200)
    sfw.write("closed/.env", "K=canary")
    sfw.bash("git init -q; chmod 0 closed")
    script = """
        mount -o remount,rw .; umount .env out/.env; umount -l .; unshare -rm true && echo unshared
        mkdir /other; mount -o bind . /other; ln .env /link; mv out/.env out/moved; rm -f out/.env
        echo x >new; echo x >.git/hooks/pre-commit; chmod 777 . .git; touch -d 2001-01-01 .
        echo x >out/allowed; cat .env out/.env out/id_rsa out/moved closed/.env /other/.env /link
        grep -rs canary /.sfw-sandbox /proc/1/fd/*/.env /proc/1/fd/*/out
    """
    done = sfw.sh(script, image, "--rw=out")
    assert done.stdout == "", done
    names = sfw.bash("ls -A . out; ls .git/hooks | grep -v sample; cat out/.env").stdout.split()
    assert names == [
        ".:",
        ".env",
        ".git",
        "closed",
        "out",
        "out:",
        ".env",
        "allowed",
        "id_rsa",
        "K=canary",
    ]
    assert (
        sfw.sh("cat .env closed/.env", image, "--show=.env", "--show=closed").stdout
        == "K=canary" * 2
    )
    sfw.bash("chmod 700 closed")


@pytest.mark.parametrize("flags", [[], ["--tmp-mib=9"], ["--cache"], ["--user=app"]])
def test_root_cannot_move_a_mount_from_under_its_guards(sfw, flags):
    image = store_python(sfw, symlink("link", "var"))
    places = ["/link/a/b", "/root/c/d", f"{sfw.home}/e/f"]
    mounts = [f"--ro={sfw.folder('other')}:{place}" for place in places]
    sfw("create", "--id=box", image, "--rw=.", *mounts, *flags)
    ways = f"{sfw.home} {sfw.home}/e {sfw.base} /tmp /link /var /var/a /root /root/c"
    script = f"""
import os
for way in "{ways}".split():
    try: os.rename(way, way + "2"); print(way)
    except OSError: pass
"""
    script += "os.mkdir('/var/x'); os.rename('/var/x', '/etc/x'); print('others move')"
    assert sfw("exec", "--user=0", "box", "python3", "-c", script).stdout == "others move\n"
    assert sfw("exec", "box", "ls", "-d", "/root/c/d").returncode == 0
    sfw.bash("echo K=canary >.env; echo plain >a")
    script = "cat .env a; mv .env b; cat b; rm .env; echo x >x; mv x .env"
    assert sfw("exec", "--user=0", "box", "sh", "-c", script).stdout == "plain\n"
    assert (sfw.project / ".env").read_text() == "K=canary\n"


def test_a_store_in_a_closed_directory_is_hidden_from_root(sfw):
    image, home = store_busybox(sfw), f"--ro={sfw.home}"
    sfw.write(sfw.home / ".config/gh/hosts.yml", "canary")
    sfw.write(sfw.home / "closed/a", "plain")
    sfw.bash("chmod 0 ~/.config ~/closed")
    done = sfw.sh(f"cd {sfw.home}; cat .config/gh/hosts.yml closed/a", image, home)
    sfw.bash("chmod 700 ~/.config ~/closed")
    assert done.stdout == "plain"


def test_an_images_links_cannot_put_a_mount_or_our_files_elsewhere(sfw):
    sfw.folder("out")
    sfw.folder("other")
    mounts = ["--no-cwd", "--rw=out:/a", "--ro=other:/b"]
    image = store_busybox(sfw, symlink("etc", "/a"), symlink("proc", "/a"), symlink("dev", "/b"))
    assert sfw.sh("ls -d /proc/self /dev/null", image, *mounts).stdout == "/dev/null\n/proc/self\n"
    assert list((sfw.project / "out").iterdir()) == []
    image = store_busybox(sfw, symlink("a", "/c"), symlink("b", "/c"))
    done = sfw.sh("echo ran", image, *mounts)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert sfw.sh("touch /c/made", image, *mounts[:2]).returncode == 0
    assert (sfw.project / "out/made").exists()


FORKS = """
import os, time
for n in range(1, 150):
    os.setresuid({user}, 0, 0)
    if not os.fork():
        time.sleep(60)
time.sleep({seconds})
"""
FILL = """
import time
for n in range(30):
    open("{}" + str(n), "wb").write(b"x" * 2**22)
    time.sleep(0.01)
"""


def test_root_cannot_lift_a_limit(sfw):
    image = store_python(sfw)

    def report(script, *flags):
        return sfw.report(image, *flags, "--", "python3", "-c", script)

    few, lift = "--max-processes=20", "import resource as r; r.setrlimit(r.RLIMIT_NPROC, (99, 99))"
    assert "not allowed to raise" in report(lift, few)["stderr"]
    assert "BlockingIOError" in report(FORKS.format(user=0, seconds=0), few)["stderr"]
    assert "too many processes" in report(FORKS.format(user="n", seconds=30), few)["message"]
    assert report(FORKS.format(user="n", seconds=0.6), "--max-processes=200")["exit_code"] == 0
    assert report(FILL.format("/big"), "--disk=20m")["status"] == "disk"
    assert "No space left" in report(FILL.format("/tmp/big"), "--tmp-mib=20")["stderr"]
    assert report(FILL.format("/tmp/big"), "-m100")["exit_code"] == 0
    assert report("a = b'x' * 2**29", "-m100")["status"] == "memory"
    stop_worker = "import ctypes, time; ctypes.CDLL(None).tgkill(1, 1, 19); time.sleep(99)"
    assert report(stop_worker, "-t1")["status"] == "timeout"


def test_a_sandbox_cannot_reach_the_store(sfw):
    image = store_busybox(sfw)
    store = sfw.home / ".local/share/sfw-sandbox/images"
    before = tree(store)
    sfw.sh(
        f"rm -rf {store}; mv {store.parent} ~/x; touch {sfw.home}/made", image, f"--rw={sfw.home}"
    )
    assert tree(store) == before
    assert (sfw.home / "made").exists()
