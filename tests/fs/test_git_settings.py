import pytest

SETTINGS = """
[user]
name = "A \\"quoted\\" name"
signingkey = hunter2
[credential]
helper = "!echo password=hunter2"
[http]
extraheader = Authorization: hunter2
[url "https://hunter2@example.com/"]
insteadof = https://example.com/
[core]
sshcommand = ssh -i hunter2
excludesfile = ~/.netrc
[include]
path = more
"""


def test_only_listed_keys_come_along(own_sfw):
    own_sfw.write(own_sfw.home / ".gitconfig", SETTINGS)
    own_sfw.write(own_sfw.home / ".netrc", "hunter2")
    for eol in ("lf", "crlf"):  # The second time, the cached answer is out of date.
        own_sfw.write(own_sfw.home / "more", f"[core]\neol = {eol}")
        shown = own_sfw.sh("git config --list; cat /etc/git/*").stdout
        assert 'user.name=A "quoted" name\n' in shown
        assert f"core.eol={eol}\n" in shown
        assert "hunter2" not in shown
    assert "quoted" not in own_sfw("run", "--no-cwd", "git", "config", "--list").stdout


@pytest.mark.parametrize("has_lfs", [True, False])
def test_raw_data_is_never_staged_in_place_of_an_lfs_pointer(own_sfw, has_lfs):
    own_sfw.write("big.bin", "raw data")
    own_sfw.bash("git init -q; git lfs install --skip-repo; git lfs track '*.bin'")
    flags = [] if has_lfs else ["--hide", "/usr/bin/git-lfs"]
    done = own_sfw.sh("git add big.bin && git show :big.bin", "--cow", *flags)
    assert (done.returncode == 0, "oid sha256:" in done.stdout) == (has_lfs, has_lfs)
    assert "raw data" not in done.stdout


def test_settings_that_cannot_be_read_are_said_and_stage_no_raw_data(own_sfw):
    own_sfw.write("big.bin", "raw data")
    own_sfw.bash("git init -q; git lfs install --skip-repo; git lfs track '*.bin'")
    shim = own_sfw.write(own_sfw.home / "bin/git", "#!/bin/sh\nexit 1", 0o755)
    adding = "/usr/bin/git add big.bin && /usr/bin/git show :big.bin"
    shimmed = {"PATH": f"{shim.parent}:{own_sfw.env['PATH']}"}
    assert "oid sha256:" in own_sfw.sh(adding, "--cow", env=shimmed).stdout
    own_sfw.write(own_sfw.home / ".gitconfig", "[broken")
    done = own_sfw.sh(adding, "--cow")
    assert "git cannot read" in done.stderr
    assert (done.returncode, done.stdout) == (128, "")


def test_a_worktree_within_its_bare_repository_keeps_its_changes(own_sfw):
    own_sfw.bash(
        "git init -q; git -c user.name=a -c user.email=a commit -q --allow-empty -m m\n"
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q tree"
    )
    worktree = own_sfw.home / "bare/tree"
    own_sfw.sh("echo work >new", "--cow", cwd=worktree)
    own_sfw("apply", cwd=worktree)
    assert (worktree / "new").read_text() == "work\n"


def test_settings_follow_the_remote_and_those_left_out_are_named_after_a_failure(own_sfw):
    condition = '[includeIf "hasconfig:remote.*.url:https://example.com/work/**"]\npath = work'
    own_sfw.write(own_sfw.home / ".gitconfig", f"{SETTINGS}[alias]\nget = config\n{condition}")
    own_sfw.write(own_sfw.home / "work", "[user]\nemail = me@example.com")
    own_sfw.bash("git init -q")
    (hint,) = own_sfw.report("git", "get", "user.email")["hints"]
    assert "url.*.insteadof, core.sshcommand" in hint and "hunter2" not in hint
    own_sfw.bash("git remote add origin https://example.com/work/a.git")
    done = own_sfw("run", "git", "get", "user.email")
    assert (done.stdout, done.stderr) == ("me@example.com\n", "")
    assert own_sfw.report("false")["hints"] == []
