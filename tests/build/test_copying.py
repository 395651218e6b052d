"""COPY, ADD and WORKDIR, which need no sandbox, and the cache."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import tarfile
from pathlib import Path

import images
import pytest
from images import directory, file, hard_link, layer, symlink

import sfw_sandbox
from sfw_sandbox import Config, SandboxError
from sfw_sandbox._build import copying, sources, stack
from sfw_sandbox._image import bounds, flattening, stored

ACCOUNTS = (file("etc/passwd", "app:x:12:34::/:/bin/sh\n"), file("etc/group", "staff:x:50:\n"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a.txt /to", "to"),
        ("a.txt /to/", "to/a.txt"),
        ("a.txt .", "work/a.txt"),
        ("a.txt new/name", "work/new/name"),
        ("a.txt /work", "work/a.txt"),
        ("../../a.txt ../../..", "a.txt"),
        ("dir /to", "to/c to/sub/d"),
        ("dir/ dir/sub /to", "to/c to/sub/d to/d"),
        ("*.txt none* /to/", "to/a.txt to/b.txt"),
        ("[^a].tx? /to", "to"),
        ("d*/*/? /to/", "to/d"),
        ("d* /to/", "to/c to/sub/d"),
        ('["with space", "/to it/"]', "to it/with space"),
        ("--link link /to/", "to/link"),
        ("<<one <<two /to/\none\ntwo", "to/one to/two"),
    ],
)
def test_where_files_land(write, build, line, expected):
    write(dict.fromkeys(("a.txt", "b.txt", "dir/c", "dir/sub/d", "with space"), ""))
    write({"link": "-> a.txt"})
    names = [expected] if "space" in line else expected.split()
    assert build(f"FROM scratch\nWORKDIR /work\nCOPY {line}").files == dict.fromkeys(names, "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("COPY none /", "none is not in the context"),
        ("COPY a b /to", "end that with a slash"),
        ("COPY a /file/", "/file in the image is not a directory"),
        ("COPY a /dir/", "cannot replace the directory /dir/a"),
        ("COPY tree /", "/link in the image is a symlink"),
        ("COPY a /loop/", "too many symlinks"),
        ("COPY a /.wh.file", "for a deletion"),
        ("COPY --chown=nobody a /", "no user or group nobody"),
        ("COPY --from=base none /", "none is not in base"),
        ("WORKDIR /file/below", "not a directory"),
        ("ADD $URL /", "URL"),
    ],
)
def test_a_copy_that_cannot_be_made_names_its_line(write, base, build, line, cause):
    write({"a": "", "b": "", "tree/link/x": ""})
    entries = file("file"), directory("dir/a"), symlink("link", "dir"), symlink("loop", "loop")
    base(*entries, Env=["URL=https://example.com/a"])
    with pytest.raises(SandboxError, match=f"Dockerfile:2: .*{cause}"):
        build(f"FROM base\n{line}")
    assert stored.find("built") is None


def test_a_destination_follows_the_symlinks_of_the_image(write, base, build, tmp_path):
    write({"a": "new", "tree/inner": "new"})
    links = symlink("bin", "usr/bin"), symlink("out", tmp_path), symlink("to/inner", "/kept")
    base(directory("usr/bin"), file("kept", "old"), symlink("name", "../../target"), *links)
    built = build("FROM base\nCOPY a /bin\nCOPY a /out/\nCOPY a /name\nCOPY tree /to")
    changed = {path for path, content in built.files.items() if content == "new"}
    assert changed == {"usr/bin/a", f"{tmp_path}/a"[1:], "target", "to/inner"}
    assert built.files["bin"] == "-> usr/bin" and not (tmp_path / "a").exists()


def test_owners_and_modes(write, base, build, project):
    write({"tree/sub/file": "", "run": ""})
    (project / "run").chmod(0o4750)
    (project / "tree/sub").chmod(0o700)
    base(*ACCOUNTS, directory("tmp", 0o1777))
    built = build("""FROM base
        COPY run /tmp/
        COPY --chown=app tree /tmp/new/app
        COPY --chown=12 --chmod=600 run /number
        COPY --chown=app:staff --chmod=go+rX tree /tmp
        USER app
        WORKDIR /etc/made/here
    """)
    assert {path: built.rights(path) for path in built.inodes} == {
        **{"tmp": "1777 0:0", "tmp/run": "4750 0:0", "number": "600 12:12"},
        **{"tmp/new": "755 12:34", "tmp/new/app": "755 12:34", "tmp/new/app/sub": "700 12:34"},
        **{"tmp/new/app/sub/file": "644 12:34", "tmp/sub": "755 12:50"},
        **{"tmp/sub/file": "644 12:50", "etc/passwd": "644 0:0", "etc/group": "644 0:0"},
        **{"etc": "755 0:0", "etc/made": "755 12:34", "etc/made/here": "755 12:34"},
    }
    with tarfile.open(stored.blob_path(stored.directory(), built.image.layers[1].digest)) as tar:
        assert [(m.name, m.mode) for m in tar] == [("tmp", 0o1777), ("tmp/run", 0o4750)]


def test_copying_from_a_stage_or_an_image_keeps_owners_and_links(base, build):
    owned = {"uid": 5, "gid": 6}
    linked = hard_link("opt/b", "opt/a", **owned), symlink("opt/c", "/etc"), symlink("way", "/opt")
    base(file("opt/a", "one", **owned), *linked)
    built = build("""FROM base AS first
        COPY <<EOF /made
two
EOF
        FROM absent AS unused
        FROM scratch
        COPY --from=first /way /stage
        COPY --from=0 made /number
        COPY --from=base --chown=7 way/a* /image/
    """)
    assert built.files == {
        **{"stage/a": "one", "stage/b": "one", "stage/c": "-> /etc"},
        **{"number": "two\n", "image/a": "one"},
    }
    assert built.inodes["stage/a"].nid == built.inodes["stage/b"].nid
    assert [built.rights(path) for path in ("stage/b", "image/a")] == ["644 5:6", "644 7:7"]


def test_a_stage_inherits_from_an_earlier_one_and_leaves_it_alone(write, build):
    write({"a": ""})
    built = build("""FROM scratch AS first
        ARG NAME=arg
        ENV ONE=1
        MAINTAINER Some One
        FROM first AS second
        ENV TWO=2
        COPY a /second
        FROM first
        COPY --from=second /second /$NAME$ONE$TWO
    """)
    assert (built.files, built.image.config["author"]) == ({"arg1": ""}, "Some One")
    history = built.image.config["history"]
    assert [record.get("empty_layer") for record in history] == [True, True, True, None]


def test_a_base_with_triggers_is_refused(base, build):
    base(OnBuild=["RUN true"])
    with pytest.raises(SandboxError, match="Dockerfile:1: base has ONBUILD"):
        build("FROM base")
    assert build("FROM scratch\nCOPY --from=base / /").files == {}


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, bz2.compress, lzma.compress, lambda t: images.compress(t, "zstd")],
)
def test_add_unpacks_what_is_a_tar_by_its_content(write, build, pack):
    tar = layer(directory("."), file("./d/a", "one", uid=5), hard_link("b", "d/a"))
    write({"archive": pack(tar), "not.tar.gz": gzip.compress(b"text" * 200), "empty.tar": ""})
    built = build("FROM scratch\nADD archive not.tar.gz empty.tar /to/\nCOPY archive /")
    assert set(built.files) == {"to/d/a", "to/b", "to/not.tar.gz", "to/empty.tar", "archive"}
    assert (built.files["to/b"], built.rights("to/b")) == ("one", "644 5:0")


def test_an_archive_stays_within_the_image(write, build, tmp_path):
    members = symlink("out", tmp_path), file("out/a", "1"), file("../../b", "2"), file("/c", "3")
    write({"a.tar": layer(*members, images.entry("null", tarfile.CHRTYPE))})
    expected = {"to/out": f"-> {tmp_path}", f"{tmp_path}/a"[1:]: "1", "to/b": "2", "to/c": "3"}
    assert build("FROM scratch\nADD a.tar /to").files == expected
    assert not (tmp_path / "a").exists()


def test_a_sparse_member_keeps_its_content(build, project):
    with open(project / "holes", "wb") as holes:
        holes.seek(100_000)
        holes.write(b"data")
        holes.truncate(300_000)
    subprocess.run(["tar", "-cSf", "a.tar", "holes"], check=True)
    assert build("FROM scratch\nADD a.tar /").files == {"holes": (project / "holes").read_text()}


def test_a_bad_archive_is_refused(write, build, monkeypatch):
    huge = tarfile.TarInfo("huge")
    huge.size = bounds.MOST_BYTES + 1
    many = layer(*(directory(str(number)) for number in range(20)))
    write({"huge": huge.tobuf(), "short": layer(file("a", "x" * 2000))[:1000], "many": many})
    write({"link": layer(hard_link("a", "none")), "deep": layer(file("d/" * 300 + "a"))})
    causes = {"huge": "128 GiB", "short": "cut short", "link": "no earlier file", "deep": "256"}
    write({"owner": layer(file("a", uid=1 << 70))})
    for name, cause in (causes | {"owner": "impossible owner"}).items():
        with pytest.raises(SandboxError, match=f"Dockerfile:2: .*{cause}"):
            build(f"FROM scratch\nADD {name} /")
    monkeypatch.setattr(bounds, "MOST_ENTRIES", 10)
    with pytest.raises(SandboxError, match="number of files to copy"):
        build("FROM scratch\nADD many /")


def test_a_rebuild_writes_no_root_and_times_do_not_count(write, build, project, monkeypatch):
    write({"a": "1", "dir/b": "2"})
    text = "FROM scratch\nWORKDIR /w\nCOPY . .\nFROM scratch\nWORKDIR /\nCOPY --from=0 /w/a /"
    first = build(text)
    assert not any(first.cached()) and len(first.image.layers) == 1
    os.utime(project / "a", (5, 5))
    with monkeypatch.context() as patch:
        patch.delattr(flattening.Flattener, "__init__")
        again = build(text)
    assert (again.id, again.cached()) == (first.id, [False, True, True, False, True, True])
    fresh = build(text, no_cache=True)
    assert not any(fresh.cached()) and fresh.inodes["a"].mtime_ns == 5 * 10**9
    write({"dir/b": "3"})
    assert build(text).cached() == [False, True, False, False, True, True]


@pytest.mark.parametrize(
    "change",
    ["echo 9 > d/a", "chmod +x d/a", "mv d/a d/z", "mkdir d/e", "ln -sf b d/l", "ln -f d/a d/b"],
)
def test_a_change_redoes_the_steps_from_there_on(write, build, change):
    write({"first": "", "d/a": "1\n", "d/b": "1\n", "d/l": "-> a"})
    text = "FROM scratch\nCOPY first /\nCOPY d /d\nCOPY first /last"
    build(text)
    subprocess.run(change, shell=True, check=True)
    assert build(text).cached() == [False, True, False, False]


def test_what_is_exported_comes_back_the_same(write, base, build, tmp_path):
    base(*ACCOUNTS)
    write({"odd \udcff\n": "1", "n" * 200: "2"})
    built = build("FROM base\nCOPY . /\nCMD x")
    sfw_sandbox.export_image("built", tmp_path / "out.tar")
    assert sfw_sandbox.import_image(tmp_path / "out.tar", "again")["id"] == built.id
    assert built.files["odd \udcff\n"] == "1"


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"name": "Upper"}, "invalid image name"),
        ({"context": "Dockerfile"}, "name a directory"),
        ({"dockerfile": "none"}, "there is no none"),
        ({"build_args": ["A=1"]}, "must be a mapping"),
        ({"build_args": {"A": 1}}, "both as text"),
        ({"config": Config(mounts=["."])}, "no use for the config's mounts"),
        ({"output": io.StringIO()}, "no descriptor"),
    ],
)
def test_a_wrong_argument_is_refused(write, wrong, cause):
    write({"Dockerfile": "FROM scratch"})
    with pytest.raises(SandboxError, match=cause):
        sfw_sandbox.build_image(**{"name": "a", "context": "."} | wrong)
    assert sfw_sandbox.build_image("a", ".") in sfw_sandbox.list_images()


def test_what_an_archive_only_implies_counts_against_the_bounds(write, build, monkeypatch):
    write({"a.tar": images.layer(images.file("directory/" * 20 + "a"))})
    text = "FROM scratch\nADD a.tar /"
    for owner, bound, most in ((bounds, "MOST_ENTRIES", 20), (sources, "MOST_PATH_TEXT", 2000)):
        with monkeypatch.context() as patch, pytest.raises(SandboxError, match="to copy is over"):
            patch.setattr(owner, bound, most)
            build(text)
    assert len(build(text).inodes) == 21


def test_an_archive_that_is_swapped_does_not_get_the_key_of_the_first(write, build, monkeypatch):
    def put(name):
        write({"a": lzma.compress(images.layer(images.file(name))).ljust(1 << 16, b"!")})

    put("honest")
    copy = copying.Selection.write
    with monkeypatch.context() as patch, pytest.raises(SandboxError, match="changed while"):
        patch.setattr(copying.Selection, "write", lambda *given: put("other") or copy(*given))
        build("FROM scratch\nADD a /")
    put("honest")
    assert build("FROM scratch\nADD a /").files == {"honest": ""}


def test_a_finished_stage_keeps_its_root_only_if_it_is_copied_from(write, build, monkeypatch):
    write({"a": "1"})
    roots, store = [], stack.Stack.stored_as

    def counting(*given):
        roots.extend(Path(stored.directory()).glob("tmp/*/tree-*/*"))
        return store(*given)

    monkeypatch.setattr(stack.Stack, "stored_as", counting)
    chain = "".join(f"FROM s{n} AS s{n + 1}\nCOPY a /{n}\nCOPY a /{n}{n}\n" for n in range(4))
    built = build(f"FROM scratch AS s0\n{chain}COPY --from=s2 11 /x\nCOPY --from=s2 0 /y")
    assert (len(built.files), len(roots)) == (10, 2)
