"""What a build can read from its context: nothing outside, nothing ignored, and no secret."""

import os
import re
import shutil
import socket
import subprocess

import pytest
from hypothesis import given, settings, strategies as st

from sfw_sandbox import SandboxError
from sfw_sandbox._build import context, copying
from sfw_sandbox._build.ignoring import IgnoreRules

ALL = "FROM scratch\nCOPY . /"
SECRET = "made-up-9f8e7d6c5b4a"


def is_ignored(patterns, path):
    rules = IgnoreRules(patterns if isinstance(patterns, bytes) else patterns.encode())
    standing = rules.top
    for name in path.split("/"):
        standing = rules.below(standing, name)
    return rules.ignores(standing)


@pytest.mark.parametrize(
    ("patterns", "ignored", "kept"),
    [
        ("*.md", "a.md .md a.md/b", "d/a.md"),
        ("/a/\n ./b/../c \n# d\n #e", "a a/x c #e", "b d x/a"),
        ("*/temp*", "d/temp d/temp1/x", "temp d/e/temp"),
        ("**/*.go", "a.go d/e/a.go", "a.gone"),
        ("**.log", "a.log d/a.log", "a.logs"),
        ("d/**", "d/a d/a/b", "d"),
        ("d/**/x", "d/x d/a/b/x", "dx x"),
        ("*.md\n!README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md"),
        ("d\n!d/a/keep", "d d/a d/a/other", "d/a/keep d/a/keep/x"),
        ("!d/keep\nd", "d/keep", ""),
        ("[a-c]?\n[^a-z]\n\\*\n[!x]y", "a1 7 * !y", "d1 a zy"),
        (b"\xef\xbb\xbfa\r\nb\r\n", "a b", "c"),
        ("*a" * 50 + "b", "", "a" * 250),
    ],
)
def test_the_patterns_are_dockers(patterns, ignored, kept):
    paths = [*ignored.split(), *kept.split()]
    assert [path for path in paths if is_ignored(patterns, path)] == ignored.split()


_NAMES = st.lists(st.sampled_from(["a", "b", "ab", "ba"]), min_size=1, max_size=4).map("/".join)
_PARTS = st.sampled_from(["a", "b", "*", "?", "**", "a*", "*b", "a**b", "a**", "*a*"])
_PATTERNS = st.tuples(st.sampled_from(["", "!"]), st.lists(_PARTS, min_size=1, max_size=3))


@settings(max_examples=500)
@given(st.lists(_PATTERNS, max_size=4), _NAMES)
def test_the_last_pattern_that_matches_a_path_or_a_parent_decides(patterns, path):
    signs = {"**/": "(.*/)?", "**": "(.*/)?", "**$": ".*", "*": "[^/]*", "?": "[^/]"}
    lines, expected = [(sign, "/".join(parts)) for sign, parts in patterns], False
    for sign, text in lines:
        expression = re.sub(r"\*\*[/$]?|[*?]", lambda found: signs[found[0]], text + "$")
        if any(re.fullmatch(expression, path[: end.start()]) for end in re.finditer("/|$", path)):
            expected = not sign
    assert is_ignored("\n".join(map("".join, lines)), path) == expected


@pytest.mark.parametrize("line", ["[a", "[z-a]", "!", "a\\", "a**" * 30 + "a", "a" * 2000])
def test_a_bad_pattern_names_its_line(line):
    with pytest.raises(SandboxError, match=r"^\.dockerignore:2: "):
        is_ignored(f"a\n{line}", "a")


def test_ignored_directories_are_entered_only_for_an_exception(write, build, monkeypatch):
    write(dict.fromkeys(("a", "big/x/y", "some/x", "some/in/keep", "some/out/x"), ""))
    write({".dockerignore": ".*\nbig\nsome\n!some/*/keep", "way": "-> big"})
    listed, scan, names = set(), os.scandir, context.Folder.names
    monkeypatch.setattr(os, "scandir", lambda path: listed.add(str(path)) or scan(path))
    monkeypatch.setattr(context.Folder, "names", lambda *a: listed.add(a[1]) or names(*a))
    assert set(build(ALL).inodes) == {"a", "way", "some", "some/in", "some/in/keep"}
    assert "/some/out" in listed and not any("/big" in path for path in listed)
    for source in ("big/x/y", "way/x", "some/out"):
        with pytest.raises(SandboxError, match=f"{source} is ignored"):
            build(f"FROM scratch\nCOPY {source} /")


def test_a_dockerfiles_own_ignore_file_replaces_the_shared_one(write, build):
    write({"d/Dockerfile": ALL, "d/Dockerfile.dockerignore": "*\n!a", "a": "", "b": ""})
    write({"Dockerfile": ALL, ".dockerignore": "*\n!b"})
    assert [set(build().files), set(build(dockerfile="d/Dockerfile").files)] == [{"b"}, {"a"}]


def test_symlinks_resolve_as_if_the_context_were_the_root(write, build, project):
    write({"../outside/file": SECRET, "outside/file": "inside", "whole": f"-> {project.parent}"})
    write({"up": "-> ../outside", "d/top": "-> /outside/file"})
    built = build("FROM scratch\nCOPY up/file /a\nCOPY d/top /b\nCOPY u*/file up/f* /c/\nCOPY d /d")
    assert built.files == {
        **dict.fromkeys(("a", "b", "c/file"), "inside"),
        "d/top": "-> /outside/file",
    }
    with pytest.raises(SandboxError, match="whole/outside is not in the context"):
        build("FROM scratch\nCOPY whole/outside /")


def test_the_dockerfile_and_its_ignore_file_do_not_lead_outside_either(write, build, project):
    write({"../Dockerfile": ALL, "../rules": "*", "Dockerfile": "-> ../Dockerfile.real"})
    write({"../Dockerfile.real": ALL, ".dockerignore": "-> ../rules"})
    for file in (None, "Dockerfile", project / "Dockerfile"):
        with pytest.raises(SandboxError, match="leads out of the context"):
            build(dockerfile=file)
    assert build(dockerfile="../Dockerfile").files
    write({"Dockerfile.real": ALL, "rules": "*"})
    assert build().files == {}


def test_a_dockerfile_cannot_be_a_link_to_a_secret(write, build):
    write({".env": f"TOKEN={SECRET}", "Dockerfile": "-> .env"})
    with pytest.raises(SandboxError, match="Dockerfile is a symlink to what is hidden"):
        build()


@pytest.mark.parametrize("swap", ["directory", "file", "pipe", "content"])
def test_what_is_swapped_during_a_build_is_not_copied(write, build, project, monkeypatch, swap):
    write({"d/file": "x" * len(SECRET), "z/file": "", "../outside/file": SECRET})
    copy = copying.Selection.write

    def swap_and_copy(*arguments):
        shutil.rmtree(project / "d")
        if swap == "directory":
            write({"d": f"-> {project.parent}/outside"})
        elif swap == "pipe":
            (project / "d").mkdir()
            os.mkfifo(project / "d/file")
        else:
            write({"d/file": SECRET if swap == "content" else f"-> {project.parent}/outside/file"})
        copy(*arguments)

    monkeypatch.setattr(copying.Selection, "write", swap_and_copy)
    with pytest.raises(SandboxError, match=r"Dockerfile:2: .*d/file"):
        build(ALL)


def test_pipes_and_sockets_are_never_opened(write, build, project):
    os.mkfifo(project / "pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    built = build("FROM scratch\nCOPY . /\nADD pipe /added")
    assert built.files == {"pipe": "", "added": ""}
    assert built.notices == ["sockets and devices are not copied: socket"]
    for name in (".dockerignore", "Dockerfile"):
        os.mkfifo(project / name)
        with pytest.raises(SandboxError, match=f"{name} is not a regular file"):
            build(ALL if name[0] == "." else None)


def test_secrets_are_copied_as_run_shows_them(write, build):
    subprocess.run(["git", "init", "-q"], check=True)
    write({"sample/.env": "TOKEN=sample"})
    subprocess.run(["git", "add", "."], check=True)
    subprocess.run(["git", "remote", "add", "o", f"https://me:{SECRET}@example.com/r"], check=True)
    write({".env": f"TOKEN={SECRET}", ".npmrc": f"fund=false\n_authToken={SECRET}\n"})
    write({"z/.env.local": "-> ../plain", "plain": SECRET, "own/a": SECRET, "d/a.own": SECRET})
    built = build(ALL + "\nCOPY z/.env.local /again", hide=["own", "*.own"])
    assert not [path for path, content in built.files.items() if SECRET in content]
    assert "example.com" in built.files[".git/config"] and "fund=false" in built.files[".npmrc"]
    assert built.files["sample/.env"] == "TOKEN=sample" and "own" in built.inodes
    (notice,) = built.notices
    assert ".env, .git/config" in notice and "--show" in notice
    shown = build(ALL, show=[".env"]).files
    assert SECRET in shown[".env"] and SECRET in shown["own/a"] and SECRET not in shown[".npmrc"]


def test_a_secret_that_is_not_copied_needs_no_notice(write, build):
    write({".env": f"TOKEN={SECRET}", "a": ""})
    assert build("FROM scratch\nCOPY a /").notices == []


def test_the_home_as_a_context_gives_up_no_credentials(write, build, project, monkeypatch):
    monkeypatch.setenv("SFW_SANDBOX_STATE_DIR", str(project / "state"))
    write({"../.ssh/any": SECRET, "../.netrc": "-> dotfiles/rc", "../dotfiles/rc": SECRET})
    write({"state/log": SECRET, "../notes": "plain"})
    built = build(ALL, project.parent)
    assert built.files == {"notes": "plain", ".netrc": "-> dotfiles/rc", "dotfiles/rc": ""}
    with pytest.raises(SandboxError, match="in a hidden directory"):
        build("FROM scratch\nCOPY .ssh/any /", project.parent)
    with pytest.raises(SandboxError, match="which is hidden"):
        build(ALL, project.parent / ".ssh")


def test_a_pattern_that_hides_nothing_in_the_context_gets_a_notice(write, build):
    write({"beside": "", "in/beside": SECRET, "in/a.own": "", "in/d/a": "", "in/link": "-> d/a"})
    hide = ["beside", "*.typo", "*.own", "!b.own", "in/d", "lin?"]
    idle = [line.split()[1] for line in build(ALL, "in", hide=hide).notices if "nothing" in line]
    assert idle == ["beside", "*.typo"]
