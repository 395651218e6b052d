import json
import os
import tempfile
from pathlib import Path

import pytest
from harness import SYSTEM_PATH, assert_refused, tree

import sfw_sandbox

PROGRAM = "#!/bin/sh\necho %s\n"


@pytest.fixture
def far(sfw):
    """With a home outside /tmp, as real ones are."""
    with tempfile.TemporaryDirectory(dir="/home" if os.geteuid() == 0 else Path.home()) as name:
        sfw.host("true")  # This gives the state directory to the user.
        sfw.base, sfw.home = Path(name), Path(name, "home")
        sfw.project = sfw.folder(sfw.home / "src/project")
        sfw.env["HOME"] = str(sfw.home)
        yield sfw


def kept_home(sfw):
    (home,) = sfw.home.glob(".cache/sfw-sandbox/homes/*/home")
    return home


@pytest.mark.as_root
@pytest.mark.without_unshare
def test_it_has_the_callers_path_and_is_empty_and_private(far):
    far.write(far.home / "private", "x")
    far.write("a", "x")
    script = "echo $HOME ~$(id -un); getent passwd $(id -u) | cut -d: -f6; ls -A ~; echo 1 >~/new"
    done = far.sh(script + " && stat -c %a ~ && ! mv a .. && ! mv ~/src ~/x && echo held", "--cow")
    words = done.stdout.split()
    assert words[0] == words[2] == str(far.home) and words[3:] == ["src", "700", "held"]
    assert sorted(path.name for path in far.home.iterdir()) == ["private", "src"]


def test_it_is_reached_through_the_callers_links(own_sfw):
    (link := own_sfw.base / "link").symlink_to("home")
    done = own_sfw.sh("echo $HOME; cd; pwd -P; touch a", env={"HOME": str(link)})
    assert (done.returncode, done.stdout.split()) == (0, [str(link), str(own_sfw.home)])


@pytest.mark.parametrize("home", ["/", "/usr/share", "/etc", "/tmp"])
def test_a_path_that_is_taken_gets_another(own_sfw, home):
    assert own_sfw.sh("touch ~/a && echo ~", env={"HOME": home}).stdout == "/tmp/home\n"


def test_a_mount_of_the_hosts_home_is_not_covered(own_sfw):
    note = own_sfw.write(own_sfw.home / "note", "shown\n")
    assert own_sfw.sh(f"touch ~/a && cat {note}", "--ro=~").stdout == "shown\n"


def test_a_directory_can_be_the_home(own_sfw):
    given = own_sfw.folder(own_sfw.base / "given")
    assert own_sfw.sh("touch ~/a; echo ~", f"--rw={given}:~", "--no-cwd").stdout.split() == [
        str(own_sfw.home)
    ]
    own_sfw.sh("touch ~/b", f"--rw={given}:~")
    assert sorted(tree(given)) == ["a", "b"]
    assert_refused(own_sfw.sh("true", f"--rw={given}:~", "--cache"), "both cover the home")


@pytest.mark.parametrize("flags", [[], ["--cache"]])
def test_programs_can_be_installed_beside_the_hosts(far, flags):
    far.write(far.home / ".local/bin/hosts", PROGRAM % "hosts", 0o755)
    far.write(far.home / ".local/bin/.env", "KEY=made-up-canary")
    far.write("new", PROGRAM % "new", 0o755)
    far.env["PATH"] = f"{far.home}/.local/bin:{SYSTEM_PATH}"
    script = "cp new ~/.local/bin && new; hosts; ~/.local/bin/hosts; cat ~/.local/bin/.env"
    done = far.sh(script, *flags)
    assert done.stdout.split() == ["new", "hosts", "hosts"], done.stderr
    assert sorted(tree(far.home / ".local/bin")) == [".env", "hosts"]
    if flags:
        assert sorted(tree(kept_home(far))) == [".local", ".local/bin", ".local/bin/new"]
        assert far.sh("new", *flags, env={"PATH": SYSTEM_PATH}).stdout == "new\n"


def test_dotfiles_leave_nothing_in_a_kept_home(own_sfw):
    own_sfw.write(own_sfw.home / "dotfiles/vimrc", "set nu\n")
    (own_sfw.home / ".vimrc").symlink_to("dotfiles/vimrc")
    own_sfw.write(own_sfw.home / ".inputrc", "inputrc\n")
    own_sfw("profile", "save", "p", "--cache", "--ro=~/.vimrc", "--ro=~/.inputrc:~/.config/a/b")
    assert own_sfw.sh("cat ~/.vimrc ~/.config/a/b", "--profile=p").stdout == "set nu\ninputrc\n"
    assert tree(kept_home(own_sfw)) == {}


def test_a_cache_of_version_1_still_finds_its_old_place(own_sfw):
    own_sfw.sh("echo kept >~/a", "--cache")
    assert own_sfw.sh("cat /tmp/home/a", "--cache").stdout == ""
    kept_home(own_sfw).with_name("cache.json").write_text(json.dumps({"version": 1}))
    for _ in range(2):
        assert own_sfw.sh("cat /tmp/home/a", "--cache").stdout == "kept\n"


def test_a_profile_of_version_1_means_the_new_home(own_sfw):
    note = own_sfw.write("note", "shown\n")
    text = f"""version = 1
ro = ["{note}:/tmp/home/.note", "{note}:/tmp/homework"]
workdir = "/tmp/home"
env = ["PLACE=/tmp/home/x"]"""
    own_sfw.write(own_sfw.home / ".config/sfw-sandbox/profiles/old.toml", text)
    done = own_sfw.sh("cat .note ~/.note /tmp/homework; echo $PLACE", "--profile=old")
    assert done.stdout.split() == ["shown"] * 3 + [f"{own_sfw.home}/x"]


def test_a_store_can_be_written_inside_and_never_on_the_host(project):
    (project / "pom.xml").touch()
    (store := project.parent / ".m2/repository/a").mkdir(parents=True)
    (store / "a.jar").write_text("jar")
    (project.parent / ".m2/settings.xml").write_text("made-up-canary")
    before, look = tree(project.parent / ".m2"), ["sh", "-c", "cd ~/.m2; cat * */a/*"]
    with sfw_sandbox.Pool(size=1, reuse=9) as pool:
        assert pool.run(look).stdout == b"jar"
        change = "cd ~/.m2/repository; echo >a/a.jar && rm -r a && mkdir a && touch a/b"
        assert pool.run(["sh", "-c", change]).ok
        assert pool.run(look).stdout == b"jar"
    assert tree(project.parent / ".m2") == before
    online = sfw_sandbox.Config(allow_net=["example.com"])
    assert sfw_sandbox.run(look, config=online).stdout == b""


@pytest.mark.parametrize("joins", [False, True])
def test_the_terminals_description_comes_along(own_sfw, joins):
    own_sfw.bash(r"printf 'mine|my own,\n\tcolors#77,use=xterm,\n' | tic -o ~/.terminfo -")
    if joins:
        own_sfw("shell", "--", "true")
    done = own_sfw("shell" if joins else "run", "--", "tput", "colors", env={"TERM": "mine"})
    assert done.stdout == "77\n"


@pytest.mark.parametrize("target", ["../disk", "inner/disk"])
@pytest.mark.parametrize("flags", [[], ["--cache"]])
def test_a_directory_that_the_host_keeps_elsewhere_can_be_written(far, target, flags):
    far.write(far.home / target / "bin/hosts", PROGRAM % "hosts", 0o755)
    far.write(far.home / target / "share/pnpm/store/a", "stored\n")
    far.write(far.home / target / "share/other/private/a", "made-up-canary")
    far.write("package.json", "{}")
    (far.home / ".local").symlink_to(target)
    far.env["PATH"] = f"{far.home}/.local/bin:{SYSTEM_PATH}"
    script = (
        "cd ~/.local && mkdir share/new && touch share/pnpm/store/b && hosts && cat share/*/*/a"
    )
    done = far.sh(script, *flags)
    assert done.stdout == "hosts\nstored\n", done.stderr
    assert not flags or sorted(tree(kept_home(far) / ".local")) == ["share", "share/new"]
