"""A project's secrets are out of reach with no flags, and the rest of it works as before."""

import errno
import json
import os
import time

import pytest
from harness import assert_refused

from sfw_sandbox._fs.search import QuickSearch, Search
from sfw_sandbox._fs.secretnames import possible_secrets

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\ncanary\n-----END OPENSSH PRIVATE KEY-----\n"
REPOSITORY = "git init -q; git config user.name a; git config user.email a@example.com; "
COMMIT = "git add -A; git commit -qm next; "
REMOTE = "git remote add origin https://me:canary@example.com/r.git; "


def test_secrets_are_kept_out_at_any_depth_until_shown(sfw):
    sfw.write(".env.example", "K=sample\n")
    sfw.write("tests/key.pem", KEY.replace("canary", "sample"))
    sfw.write("tracked/.env", "PORT=1\nAPI_TOKEN=\n")
    sfw.bash(REPOSITORY + COMMIT + REMOTE)
    secrets = {
        ".env": "K=canary\n",
        ".npmrc": "save-exact=true\n//example.com/:_authToken=canary\n",
        "a/b/c/d/e/f/.env.local": "K=canary\n",
        "deploy/id_ed25519": KEY,
        "linked.txt": "K=canary\n",
        "odd\udcff/.env": "K=canary\n",
        "tracked/.env": "PORT=2\nAPI_TOKEN=canary\n",
    }
    for name, text in secrets.items():
        sfw.write(name, text)
    (sfw.project / ".env.production").symlink_to("linked.txt")
    script = "grep -rl canary . /b; cat .env.example .npmrc tracked/.env; grep -c sample tests/*; "
    script += "git remote get-url origin; false"

    report = sfw.report("--ro=.:/b", "sh", "-c", script)
    rest = "K=sample\nsave-exact=true\nPORT=2\n1\nhttps://example.com/r.git\n"
    assert (report["stdout"], report["stderr"]) == (rest, "")
    kept_out = [os.path.relpath(path, sfw.project) for path in report["kept_out"]]
    assert kept_out == sorted([*secrets, ".git/config"])
    assert "--show .env " in report["hints"][-1]

    found = "grep -rl canary . | sort"
    assert sfw.sh(found, "--show=.env*", "--show=deploy").stdout.split() == [
        *("./.env", "./a/b/c/d/e/f/.env.local", "./deploy/id_ed25519", "./linked.txt"),
        *("./odd\udcff/.env", "./tracked/.env"),
    ]
    assert sfw.sh("echo $K; cat .env", "--env-file=.env").stdout == "canary\n"
    assert sfw.sh("cat /k", "--ro=deploy/id_ed25519:/k").stdout == KEY


def test_every_verb_keeps_them_out_and_a_terminal_is_told(own_sfw):
    own_sfw.write("sub/.env", "K=canary\n")
    own_sfw.write("sub/plain", "plain\n")
    own_sfw.write("a.sh", "cat sub/.env sub/plain")
    shell = own_sfw.terminal()
    for command in ("run true", "create --id=box", "exec box true", "code --cwd -w . a.sh"):
        shell.sendline(f"sfw-sandbox {command}")
        shell.expect_exact("sfw-sandbox: kept out: sub/.env")
        shell.expect_exact("host> ")
    assert "plain" in shell.before and "canary" not in shell.before
    shell.close()
    answer = own_sfw("batch", input=json.dumps({"id": "a", "argv": ["sh", "a.sh"]}))
    assert json.loads(answer.stdout)["stdout"] == "plain\n"

    assert "sub/.env: it is kept out" in own_sfw("cp", "sub", "box:/tmp/sub").stderr
    assert own_sfw("exec", "box", "ls", "-A", "/tmp/sub").stdout == "plain\n"
    own_sfw("cp", "sub/.env", "box:/tmp/named")
    assert own_sfw("exec", "box", "cat", "/tmp/named").stdout == "K=canary\n"
    assert_refused(own_sfw("cp", "box:sub/.env", "sub/.env"), "kept out")
    own_sfw("cp", "box:sub", ".")
    assert (own_sfw.project / "sub/.env").read_text() == "K=canary\n"

    (own_sfw.project / "data.txt").symlink_to("sub/.env")
    assert_refused(own_sfw.sh("cat /d", "--ro=data.txt:/d"), "may be a secret")


def test_apply_never_writes_a_secret(own_sfw):
    own_sfw.write(".env", "K=canary\n")
    own_sfw.bash(REPOSITORY + REMOTE)
    script = "echo A=1 >>.env; git config a.b c; git tag -l >.git/note"
    assert own_sfw.sh(script, "--cow").returncode == 0
    done = own_sfw("apply", "--force", "--only=.env", "--only=.git", "--only=.git/config")
    assert "--show .env" in done.stderr and "--show .git/config" in done.stderr
    assert (own_sfw.project / ".git/note").exists()
    assert "canary" in (own_sfw.project / ".git/config").read_text()
    assert own_sfw.host("grep", "-rl", "canary", own_sfw.state).stdout == ""

    own_sfw.sh("touch other", "--cow")
    own_sfw.sh("echo A=1 >>.env", "--continue", "--show=.env")
    own_sfw("apply")
    assert (own_sfw.project / ".env").read_text() == "K=canary\nA=1\n"


def test_hide_takes_patterns(own_sfw):
    names = ["a.secret", "keep.secret", "node_modules/b.secret", "x/c", "y/x/c", "y/name", "*.txt"]
    for name in (*names, "d.txt", "../other/e.log"):
        own_sfw.write(name, name + "\n")
    patterns = ["*.secret", "!keep.secret", "/x/*", "name", "*.txt", "../other/*.log", "typo*"]
    flags = ["--ro=../other", *(f"--hide={pattern}" for pattern in patterns)]
    done = own_sfw.sh("grep -rh . . ../other | sort", *flags)
    assert done.stdout == "keep.secret\ny/x/c\n"
    assert done.stderr == "sfw-sandbox: --hide typo* matches nothing; check its spelling\n"
    assert_refused(own_sfw.sh("true", "--hide=*\\"), "invalid --hide")


def test_the_search_is_bounded_and_says_where_it_stopped(own_sfw):
    for number in range(30):
        own_sfw.write(f"many/{number}")
    own_sfw.write("few/deep/a")
    whole, cut = Search(), Search(200)
    assert len(list(whole.walk(str(own_sfw.project)))) == 4 and whole.stopped_at is None
    listed = {directory: files for directory, files, _ in cut.walk(str(own_sfw.project))}
    assert cut.stopped_at == f"{own_sfw.project}/many" and len(listed[cut.stopped_at]) == 20
    assert listed[f"{own_sfw.project}/few/deep"] == ["a"]

    for number in range(30, 25_001):
        os.link(own_sfw.project / "many/0", own_sfw.project / f"many/{number}")
    assert "search for secrets stopped at" in own_sfw("run", "--dry-run").stderr
    for number in range(501):
        own_sfw.write(f"few/{number}.env")
    assert_refused(own_sfw("run", "--dry-run"), "over 500", "--hide")


@pytest.mark.parametrize(
    ("flags", "index"),
    [
        ([], "git update-index --index-version 4"),
        (["--cow"], "git update-index --index-version 3"),
        (["--rw=.", "--rw=.git"], "true"),
    ],
    ids=["read-only", "cow", "writable"],
)
def test_git_takes_no_hidden_file_for_an_emptied_one(own_sfw, flags, index):
    for name in ("conf [1]", "docs/a", "docs/deep/b", "f"):
        own_sfw.write(name, "canary\n", 0o755)
    own_sfw.bash(f"{REPOSITORY}{COMMIT}{index}; echo K=canary >.env; echo edit >>'conf [1]'")
    hidden = ["--hide=conf [1]", "--hide=docs"]
    script = "grep -rl canary --exclude-dir=.git .; git status --porcelain; git diff"
    if "--rw=." not in flags:
        script += "; git diff --stat"
    if flags:
        script += f"; echo 2 >f; {COMMIT} git show --stat --format="
    done = own_sfw.sh(script, *flags, *hidden)
    committed = " f | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n" if flags else ""
    assert (done.stdout, done.stderr.partition("sfw-sandbox:")[0]) == ("./f\n" + committed, "")
    if "--cow" in flags:
        assert own_sfw.sh("git diff --stat", "--continue", *hidden).stdout == ""
        own_sfw("apply", "--only=.", "--only=.git")
    on_host = own_sfw.bash("git status --porcelain; git fsck --no-dangling")
    assert (on_host.stdout, on_host.stderr) == (' M "conf [1]"\n?? .env\n', "")


def test_a_worktree_of_a_sha256_repository(own_sfw):
    own_sfw.write("main/.env", "TOKEN=sample\n")
    start = REPOSITORY.replace("init", "init --object-format=sha256")
    own_sfw.bash(f"cd main; {start}{COMMIT}{REMOTE} git worktree add -q ../side")
    script = "cat .env; git remote get-url origin"
    done = own_sfw.sh(script, cwd=own_sfw.project / "side")
    assert done.stdout == "TOKEN=sample\nhttps://example.com/r.git\n"


def test_gits_settings_and_logs_are_known_wherever_they_lie(own_sfw):
    url = "https://me:canary@example.com/r.git"
    own_sfw.bash(
        f"git init -q --bare .bare; git -C .bare remote add origin {url}; mkdir r; cd r; "
        f"{REPOSITORY} touch f; {COMMIT} git config -f .git/config.mine a.url {url}; "
        f"git config include.path config.mine; git commit --allow-empty -qm second; "
        f"git update-ref -m 'pull {url}: Fast-forward' HEAD HEAD~; "
        f"git update-ref -m 'fetch {url} a: storing head' refs/remotes/origin/a HEAD"
    )
    script = "grep -rl canary . | sort; git -C r config a.url; git -C r reflog -1 --format=%gs"
    clean = "https://example.com/r.git"
    assert own_sfw.sh(script).stdout == f"{clean}\npull {clean}: Fast-forward\n"
    assert own_sfw.sh("grep -rl canary . | wc -l", "--show=.").stdout == "5\n"


def test_a_linked_file_is_read_in_the_syntax_of_the_links_name(own_sfw):
    own_sfw.write("shared/tools", '{"env": {"API_TOKEN": "canary", "PORT": "1"}}')
    (own_sfw.project / ".mcp.json").symlink_to("shared/tools")
    shown = json.loads(own_sfw.sh("cat shared/tools").stdout)
    assert shown["env"]["PORT"] == "1" and "canary" not in str(shown)


def test_a_writing_run_cannot_uncover_a_secret_for_the_next(sfw):
    for name in ("api/.env", ".aws/credentials", "unlisted/.env", "closed/.env", "linked.txt"):
        sfw.write(name, "canary\n")
    (sfw.project / ".env").symlink_to("linked.txt")
    first = "mkdir -p node_modules/x; chmod 311 unlisted; chmod 0 closed; rm .env; mv .aws b"
    assert sfw.sh(f"{first}; mv api node_modules/x", "--rw=.").returncode == 0
    assert sfw.sh("mv b c", "--rw=.").returncode == 0
    places = "node_modules/x/api/.env c/credentials unlisted/.env closed/.env linked.txt"
    assert sfw.sh(f"chmod 700 closed; cat {places}", "--rw=.").stdout == ""
    assert sfw.sh(f"chmod 700 closed; cat {places}", "--rw=.", "--show=.").stdout == "canary\n" * 5


def test_git_ignores_a_secret_beside_the_repositorys_own_ignore_file(own_sfw):
    own_sfw.write("ignored", "ignored\n")
    own_sfw.write(".env", "K=canary\n")
    own_sfw.bash(f"{REPOSITORY} git config core.excludesFile ignored; touch plain")
    assert own_sfw.sh("git add -Av", "--cow").stdout == "add 'plain'\n"


def test_what_an_earlier_run_remembered_hides_no_change(own_sfw):
    npmrc = own_sfw.write(".npmrc", "fund=true\n//example.com/:_authToken=canary\n")
    for name in ("b", *map(str, range(50))):
        own_sfw.write(f"a/{name}/other")
    own_sfw.bash("true")  # This gives the files to their user.
    time.sleep(2.1)  # Only then is a listing remembered.
    for _ in range(2):
        assert own_sfw.sh("cat .npmrc a/b/.env").stdout == "fund=true\n"
    assert list(own_sfw.state.glob("cache/listings-*"))
    assert own_sfw.host("grep", "-r", "canary", own_sfw.state).stdout == ""
    before = (own_sfw.project / "a/b").stat()
    own_sfw.write("a/b/.env", "KEY=canary\n")
    os.utime(own_sfw.project / "a/b", ns=(before.st_atime_ns, before.st_mtime_ns))
    npmrc.write_text(npmrc.read_text().replace("true", "none"))
    assert own_sfw.sh("cat .npmrc a/b/.env").stdout == "fund=none\n"


def test_a_listing_that_failed_is_not_remembered(project, monkeypatch):
    for number in range(60):
        (project / str(number)).mkdir()
    (project / "0/.env").touch()
    time.sleep(2.1)

    def found():
        search = QuickSearch([str(project)], possible_secrets)
        names = [name for _, files, _ in search.walk(str(project)) for name in files]
        search.keep()
        return names

    def out_of_descriptors(path, scandir=os.scandir):
        if path.endswith("/0"):
            raise OSError(errno.EMFILE, "")
        return scandir(path)

    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", out_of_descriptors)
        assert found() == []
    assert found() == [".env"]
