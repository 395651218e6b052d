from harness import assert_refused, eventually

LOOK = "cat ~/note 2>/dev/null || echo none"


def test_each_project_and_each_key_has_its_own(own_sfw):
    other = own_sfw.folder(own_sfw.home / "other")
    own_sfw.sh("echo mine >~/note", "--cache")
    own_sfw.sh("echo shared >~/note", "--cache-key=k")
    assert own_sfw.sh(LOOK, "--cache", "--warm").stdout == "mine\n"
    assert own_sfw.sh(LOOK, "--cache-key=k", cwd=other).stdout == "shared\n"
    search = f"{LOOK}; grep -rl mine {own_sfw.home}"
    assert own_sfw.sh(search, "--cache", "--ro", own_sfw.home, cwd=other).stdout == "none\n"
    keyed, *_ = caches = own_sfw.json("cache", "list", "--json")
    assert (keyed["key"], keyed["project"], keyed["in_use"]) == ("k", str(other), False)
    assert own_sfw("cache", "rm", "--older-than=1h").stdout == ""
    assert own_sfw("cache", "rm").stdout == caches[2]["key"] + "\n"
    assert len(own_sfw("cache", "rm", "--all").stdout.split()) == 2
    assert_refused(own_sfw("cache", "rm", "k"), "no cache k")


def test_one_run_holds_it_and_a_killed_one_lets_go(own_sfw):
    with own_sfw.start("run", "--cache", "sh", "-c", "echo kept >~/note; echo; sleep 99") as first:
        first.stdout.readline()
        second = own_sfw.sh(f"{LOOK}; echo lost >~/note", "--cache")
        assert (second.stdout, "throwaway home" in second.stderr) == ("none\n", True)
        assert "throwaway home" in own_sfw("run", "-d", "--cache", "true").stderr
        assert_refused(own_sfw("cache", "rm"), "in use")
        first.kill()
    eventually(lambda: not own_sfw.processes())
    assert own_sfw.sh(LOOK, "--cache").stdout == "kept\n"


def test_what_a_run_leaves_there_is_not_trusted(sfw):
    outside = sfw.write(sfw.home / "outside/big", bytes(1 << 20) + b"x").parent
    sfw.write("settings", "mounted\n")
    sfw.py(
        f"""import os
os.chdir(os.environ["HOME"]); os.symlink("{outside}", "link"); os.mkdir("closed")
open("closed/a", "w").close(); os.chmod("closed", 0)
os.makedirs("deep/" * 300); os.chmod(".", 0)""",
        "--cache",
    )
    assert sfw.sh("cat ~/link/new", "--cache", "--ro=settings:~/link/new").stdout
    (cache,) = sfw.json("cache", "list", "--json")
    assert 0 < cache["size_bytes"] < 1 << 20
    assert sfw("cache", "rm").returncode == 0
    assert not list(sfw.home.glob(".cache/sfw-sandbox/homes/*"))
    assert [path.name for path in outside.iterdir()] == ["big"]
