"""Names, transactions and what is collected."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import images
import pytest
from images import contents, file, hard_link, in_store, layer, symlink, whiteout

from sfw_sandbox import SandboxError, import_image, list_images, remove_image
from sfw_sandbox._image import collecting, names, pulling, store, stored, variants
from sfw_sandbox._image.names import HUB
from sfw_sandbox._image.reader import Root

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("typed", "full", "shown"),
    [
        ("python", f"{HUB}/library/python:latest", "python:latest"),
        ("python:3.13", f"{HUB}/library/python:3.13", "python:3.13"),
        (f"{names.HUB_INDEX}/python:V1", f"{HUB}/library/python:V1", "python:V1"),
        ("team/a__b-c.d", f"{HUB}/team/a__b-c.d:latest", "team/a__b-c.d:latest"),
        (f"python:3@{DIGEST}", f"{HUB}/library/python@{DIGEST}", f"python@{DIGEST}"),
        ("localhost:5000", f"{HUB}/library/localhost:5000", "localhost:5000"),
        ("localhost/app", "localhost/app:latest", None),
        ("Example.com:5000/a/b:1", "example.com:5000/a/b:1", None),
        ("[::1]:5000/app:1", "[::1]:5000/app:1", None),
        (f"{HUB}/example.com/app:1", f"{HUB}/example.com/app:1", None),
    ],
)
def test_names_are_completed_as_docker_does(typed, full, shown):
    reference = names.parse(typed)
    assert (reference.full, str(reference)) == (full, shown or full)
    assert names.parse(str(reference)) == names.parse(full) == reference


@pytest.mark.parametrize(
    "typed",
    ["", "App", "a:", "a b", "a\n", "../a", "a//b", "-a", "a@sha256:12", "a:" + "t" * 129, "a" * 64,
     "https://example.com/a", "n" * 256, "a" * 250 + "!", "me:made-up@example.com/a"],
)  # fmt: skip
def test_a_bad_name_is_refused(typed):
    with pytest.raises(SandboxError, match="invalid image name") as refusal:
        names.parse(typed)
    assert str(refusal.value).isprintable()
    assert "made-up" not in str(refusal.value)


def test_an_image_is_found_by_name_or_id_with_its_settings(make_layout):
    settings = {"Env": ["A=1=2", "bare"], "Cmd": ["sh"], "Entrypoint": None, "User": "app"}
    image_id = import_image(make_layout(layer(), settings=settings), "app")["id"]
    image = stored.find("app:latest")
    assert (image.env, image.command, image.entrypoint) == ({"A": "1=2"}, ["sh"], [])
    assert (image.user, image.workdir, image.stop_signal) == ("app", "", "")
    assert image == stored.find(image_id) == stored.find(image_id[7:19])
    assert image == pulling.ensure("app", "never") == pulling.ensure(image_id, "always")
    assert stored.find("app:other") is stored.find(image_id[7:18]) is stored.find(DIGEST) is None
    with pytest.raises(SandboxError, match="--pull is never"):
        pulling.ensure("other", "never")


@pytest.mark.parametrize(
    "config",
    [{"config": []}, {"rootfs": {}}, {"history": 1}, {"os": 1}]
    + [{"config": s} for s in ({"Cmd": "sh"}, {"Env": [1]}, {"Env": ["A=\0"]}, {"User": "\ud800"})],
)
def test_a_malformed_configuration_is_refused(make_layout, config):
    with pytest.raises(SandboxError, match="the image's"):
        import_image(make_layout(layer(), **config), "app")


def test_an_image_goes_with_its_last_name_and_a_layer_with_its_last_image(make_layout):
    shared = layer(file("shared"))
    first = make_layout(shared, layer(file("own")))
    import_image(first, "a")
    image_id = import_image(first, "b")["id"]
    import_image(first, "c")
    import_image(make_layout(shared), "other")
    assert remove_image("a") == ["a:latest"]
    assert (len(in_store("roots")), len(in_store("blobs"))) == (2, 2)
    assert remove_image(image_id[7:19]) == ["b:latest", "c:latest"]
    assert (len(in_store("roots")), len(in_store("blobs"))) == (1, 1)
    import_image(make_layout(), "other")
    assert (len(in_store("roots")), in_store("blobs", "tmp")) == (1, [])
    with pytest.raises(SandboxError, match="there is no image a;"):
        remove_image("a")


def test_an_image_in_use_survives_its_removal_and_is_collected_later(make_layout):
    import_image(make_layout(layer(file("a", "1"))), "app")
    import_image(make_layout(), "other")
    image = stored.find("app")
    with stored.hold(variants.with_ids_swapped(image, 5, 5)):
        remove_image("app")
        assert stored.find("app") is None
        listed = [(each["name"], each["in_use"]) for each in list_images()]
        assert listed == [("other:latest", False), (None, True)]
        assert contents(image.id) == {"a": b"1"}
        assert len(in_store("blobs")) == 1
    remove_image("other")
    assert in_store() == []
    with pytest.raises(SandboxError, match="has just been removed"):
        stored.hold(image.root)


def test_ids_are_swapped_in_a_copy_that_is_made_once(make_layout):
    owners = {"root": (0, 0), "app": (1234, 99), "mixed": (0, 99), "other": (99, 1234)}
    entries = (file(name, name, uid=uid, gid=gid) for name, (uid, gid) in owners.items())
    import_image(make_layout(layer(*entries)), "app")
    image = stored.find("app")
    Path(image.root).with_name("root-1234-99.erofs.part").write_bytes(b"left by a kill" * 9999)
    path = variants.with_ids_swapped(image, 1234, 99)
    subprocess.run(["fsck.erofs", "--extract", path], check=True)
    with Root(path) as swapped, Root(image.root) as root:
        found = [(swapped.lookup(name).uid, swapped.lookup(name).gid) for name in ["/", *owners]]
        assert found == [(1234, 99), (1234, 99), (0, 0), (1234, 0), (99, 1234)]
        assert contents(swapped) == contents(root)
        assert root.top.uid == 0
        again = variants.with_ids_swapped(image, 1234, 99)
        assert os.path.samestat(os.stat(again), os.fstat(swapped.fd))
    assert variants.with_ids_swapped(image, 0, 0) == image.root


def new_layer(work, *entries):
    with work.new_layer() as sink:
        sink.write(layer(*entries))
    return sink.layer


def test_a_tree_goes_on_from_its_base_as_flattening_anew_would(make_layout):
    lower = layer(file("d/a", "1"), hard_link("b", "d/a"), symlink("l", "d"), file("gone", "2"))
    import_image(make_layout(lower), "base")
    with store.transaction() as work:
        base = stored.find("base")
        tree, layers = work.tree(base), list(base.layers)
        remove_image("base")
        for step in ([file("l/c", "3"), whiteout("gone")], [hard_link("e", "b"), whiteout("b")]):
            layers.append(new_layer(work, *step))
            tree.apply(layers[-1])
            subprocess.run(["fsck.erofs", "--extract", tree.flush()], check=True)
        work.tag("built", work.add_image({}, layers, tree))
        work.tag("anew", work.add_image({"author": "other"}, layers))
    expected = {"d": None, "d/a": b"1", "d/c": b"3", "e": b"1", "l": "d"}
    assert contents("built") == contents("anew") == expected
    with Root(stored.find("built").root) as root:
        assert root.lookup("e").links == 2


def test_a_step_is_cached_while_an_image_has_it_or_for_a_week():
    with store.transaction() as work:
        for key in ("named", "recent", "old"):
            work.cache_step(key, made := new_layer(work, file(key)))
            if key == "named":
                work.tag("app", work.add_image({}, [made]))
    then = time.time() - collecting.STEP_LIFE - 1
    for step in Path(stored.directory(), "steps").iterdir():
        os.utime(step, (then, then))
    with store.transaction() as work:
        assert work.cached_step("recent")
    with store.transaction() as work:
        assert work.cached_step("named") and work.cached_step("recent")
        assert work.cached_step("old") is None
    assert len(in_store("blobs")) == 2


def test_the_build_cache_goes_with_the_last_image_even_if_it_is_damaged(make_layout):
    for name in "ab":
        import_image(make_layout(), name)
    with store.transaction() as work:
        work.cache_step("key", new_layer(work, file("a")))
    Path(stored.directory(), "steps", "damaged").touch()
    remove_image("a")
    assert len(in_store("steps", "blobs")) == 2
    remove_image("b")
    assert in_store() == in_store("steps") == []


def test_images_are_removed_from_a_disk_with_no_free_block_or_inode(sfw):
    layout = images.layout(sfw.base / "layout", [layer(file("a", "1"))])
    for name in "abc":
        assert sfw("image", "import", layout, name).returncode == 0
    script = """mount -t tmpfs -o size=1m,nr_inodes=64 none "$0" && export XDG_DATA_HOME="$0"
        cp -r ~/.local/share/sfw-sandbox "$0"; cat /dev/zero >"$0/full"; touch $(seq -f "$0/%g" 64)
        "$1" image rm a b && "$1" image list && "$1" image rm c && find "$0"/*/images/*/ -type f"""
    done = sfw.host("unshare", "-Urm", "sh", "-c", script, sfw.folder("../disk"), sfw.program)
    assert done.returncode == 0, done.stderr
    first_words = [line.split()[0] for line in done.stdout.splitlines()]
    assert first_words == ["a:latest", "b:latest", "NAME", "c:latest", "c:latest"]


def test_where_removing_a_name_needs_room_a_first_try_makes_it(make_layout, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    import_image(make_layout(layer(file("a"))), "app")
    with monkeypatch.context() as patch, pytest.raises(SandboxError, match="try again"):
        patch.setattr(collecting, "_strike_out", full)
        remove_image("app")
    assert (in_store(), stored.find("app"), list_images()[0]["size_bytes"]) == ([], None, 0)
    assert (remove_image("app"), list_images()) == (["app:latest"], [])


UNFINISHED = """
import sys
from sfw_sandbox._image import store
with store.transaction() as work:
    with work.new_layer() as sink:
        sink.write(bytes(1024))
    work.add_image({}, [sink.layer])
    print(flush=True)
    sys.stdin.read()
"""


def test_a_transaction_keeps_its_work_until_it_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", UNFINISHED], **pipes) as process:
        process.stdout.readline()
        collecting.collect(stored.directory())
        assert len(in_store()) == 3
        process.kill()
    collecting.collect(stored.directory())
    assert in_store() == []


def test_the_store_is_private_and_a_newer_one_is_refused():
    folder = Path(stored.directory())
    folder.chmod(0o755)
    assert list_images() == []
    assert folder.stat().st_mode & 0o777 == 0o700
    (folder / "version").write_text("2\n")
    with pytest.raises(SandboxError, match=r"has version 2.*upgrade"):
        list_images()


def test_reading_the_store_imports_little():
    code = "import sys, sfw_sandbox._image.variants; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Sc", code], cwd=images.ROOT, text=True)
    heavy = {"tarfile", "urllib", "hashlib", "dataclasses", "tempfile", "shutil", "typing"}
    assert heavy & set(loaded.split()) == set()
