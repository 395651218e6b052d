"""`image import`, `export`, `list` and `rm`."""

import bz2
import gzip
import json
import lzma
import os
import stat
import subprocess
import sys
import tarfile

import images
import pytest
from harness import assert_refused
from images import Layout, contents, file, in_store, layer, symlink, whiteout

from sfw_sandbox import SandboxError, export_image, import_image, list_images, remove_image
from sfw_sandbox._image import bounds, store, stored
from sfw_sandbox._image.reader import Root

LAYERS = [layer(file("a", "1"), file("b")), layer(whiteout("b"))]
FLAT = {"a": b"1"}


def packed(folder):
    return subprocess.check_output(["tar", "-cC", folder, "."])


def skopeo(*words):
    argv = ["skopeo", "--insecure-policy", *map(str, words)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def test_an_ordinary_user_imports_lists_exports_and_removes(sfw, busybox_layout):
    image_id = sfw("image", "import", busybox_layout, "box").stdout.strip()
    piped = sfw.bash("sfw-sandbox image export box - | gzip -1 | sfw-sandbox image import - copy:1")
    assert piped.stdout.strip() == image_id
    box, copy = sfw.json("image", "list", "--json")
    assert (box["name"], copy["name"], box["id"]) == ("box:latest", "copy:1", image_id)
    assert box["size_bytes"] > 1 << 20
    assert sfw("image", "list").stdout.splitlines()[1].split()[:2] == [box["name"], image_id[7:19]]
    written = sfw.json("image", "export", "--json", "box", "box.tar")
    assert written == {"id": image_id, "path": str(sfw.project / "box.tar")}
    assert sfw.json("image", "rm", "--json", "box", "copy:1") == {
        "removed": ["box:latest", "copy:1"]
    }
    assert_refused(sfw("image", "rm", "box"), "there is no image box")
    assert_refused(sfw("image", "import", "absent.tar", "a"), "absent.tar", "No such file")
    assert_refused(sfw("image", "import", ".", "a"), "no index.json")


def test_a_terminal_shows_progress_and_takes_no_archive(sfw, busybox_layout):
    with sfw.terminal() as shell:
        shell.sendline(f"sfw-sandbox image import {busybox_layout} box")
        shell.expect("Unpacking layer")
        shell.expect("sha256:")
        shell.sendline("sfw-sandbox image export box -")
        shell.expect("written to a terminal")


def test_debian_keeps_its_owners_and_set_id_programs(debian_layout):
    import_image(debian_layout, "debian")
    subprocess.run(["fsck.erofs", "--extract", stored.find("debian").root], check=True)
    with Root(stored.find("debian").root) as root:
        assert root.lookup("/bin/su").mode == stat.S_IFREG | 0o4755
        assert root.lookup("/etc/shadow").gid == 42
        assert root.lookup("/usr/bin/apt-get")


@pytest.mark.parametrize(
    "compress",
    [bytes, gzip.compress, bz2.compress, lzma.compress, lambda data: images.compress(data, "zstd")],
)
def test_a_layout_in_an_archive(make_layout, tmp_path, compress):
    whole = compress(packed(make_layout(*LAYERS)))
    (tmp_path / "image").write_bytes(whole[: len(whole) // 3])
    with pytest.raises(SandboxError):
        import_image(tmp_path / "image", "app")
    assert in_store() == []
    (tmp_path / "image").write_bytes(whole)
    import_image(tmp_path / "image", "app")
    assert contents("app") == FLAT


def test_zstd_names_the_extra_that_it_needs(make_layout, monkeypatch):
    layout = make_layout(*LAYERS, compression="zstd")
    monkeypatch.setitem(sys.modules, "backports.zstd", None)
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    with pytest.raises(SandboxError, match=r"sfw-sandbox\[images\]"):
        import_image(layout, "app")


@pytest.mark.parametrize("compression", ["gzip", ""])
def test_skopeo_takes_an_export_in_both_forms_and_gives_it_back(make_layout, tmp_path, compression):
    image = import_image(make_layout(*LAYERS, LAYERS[1], compression=compression), "team/app:1")
    export_image("team/app:1", archive := tmp_path / "out.tar")
    skopeo("copy", f"oci-archive:{archive}:1", f"docker-archive:{tmp_path}/saved.tar:team/app:1")
    skopeo("copy", f"docker-archive:{archive}:team/app:1", f"oci:{tmp_path}/layout:1")
    for source in (archive, tmp_path / "saved.tar", tmp_path / "layout"):
        remove_image("team/app:1")
        again = import_image(source, "team/app:1")
        assert contents("team/app:1") == FLAT
        assert source != archive or again["id"] == image["id"]


def old_docker_save(*more, second=None):
    """Docker links a layer that it has written already."""
    rootfs = {"diff_ids": [images.digest(LAYERS[0])] * 2}
    config = json.dumps({"os": "linux", "architecture": images.ARCHITECTURE, "rootfs": rootfs})
    name = images.digest(config.encode())[7:] + ".json"
    saved = [{"Config": name, "RepoTags": None, "Layers": ["1/layer.tar", "2/layer.tar"]}]
    return layer(
        symlink("2/layer.tar", second or "../1/layer.tar"),
        file("1/layer.tar", LAYERS[0]),
        file(name, config),
        file("manifest.json", json.dumps(saved)),
        *more,
    )


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_a_link_in_docker_save_leads_only_to_its_own_files(tmp_path, is_unpacked):
    def source(name, tar):
        if not is_unpacked:
            (tmp_path / name).write_bytes(tar)
        else:
            (tmp_path / name).mkdir()
            subprocess.run(["tar", "-xC", tmp_path / name], input=tar, check=True)
        return tmp_path / name

    (tmp_path / "host.tar").write_bytes(LAYERS[0])
    for number, target in enumerate([tmp_path / "host.tar", "../../host.tar", "layer.tar"]):
        with pytest.raises(SandboxError, match=r"2/layer\.tar is missing"):
            import_image(source(str(number), old_docker_save(second=target)), "app")
    with pytest.raises(SandboxError, match="does not match its diff id"):
        import_image(source("changed", old_docker_save(file("1/layer.tar", LAYERS[1]))), "app")
    import_image(source("good", old_docker_save()), "app")
    assert contents("app") == {"a": b"1", "b": b""}


def test_a_directory_has_the_bounds_of_an_archive(tmp_path, monkeypatch):
    subprocess.run(["tar", "-xC", tmp_path], input=old_docker_save(), check=True)
    with monkeypatch.context() as patch, pytest.raises(SandboxError, match="the image's size"):
        patch.setattr(bounds, "MOST_BYTES", len(LAYERS[0]))
        patch.setattr(store.Transaction, "add_image", None)
        import_image(tmp_path, "app")
    import_image(tmp_path, "app")
    (saved,) = json.loads((tmp_path / "manifest.json").read_text())
    saved["Config"] = "a/../" * 1000 + saved["Config"]
    (tmp_path / "manifest.json").write_text(json.dumps([saved]))
    with pytest.raises(SandboxError, match="is missing"):
        import_image(tmp_path, "app")


def test_a_pipe_in_a_layout_is_not_waited_for(tmp_path):
    os.mkfifo(Layout(tmp_path / "layout").path / "index.json")
    with pytest.raises(SandboxError, match=r"no index\.json"):
        import_image(tmp_path / "layout", "app")


@pytest.mark.parametrize("part", range(4))
def test_every_part_of_a_layout_is_checked_against_its_digest(make_layout, part):
    layout = make_layout(*LAYERS, compression="")
    blob = sorted((layout / "blobs/sha256").iterdir())[part]
    blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    with pytest.raises(SandboxError, match=f"{blob.name} does not match"):
        import_image(layout, "app")
    assert in_store() == []


def test_a_stored_layer_is_not_taken_for_another_diff_id(make_layout):
    import_image(make_layout(LAYERS[0]), "honest")
    with pytest.raises(SandboxError, match="does not match its diff id"):
        import_image(make_layout(LAYERS[0], rootfs={"diff_ids": [images.digest(b"")]}), "lying")


def changed(part, **fields):
    return lambda manifest: (manifest[part][0] if part == "layers" else manifest[part]).update(
        fields
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"architecture": "s390x"}, "is for linux/s390x; use one for this machine"),
        ({"rootfs": {"type": "other"}}, "unknown type 'other'"),
        ({"os": "windows"}, "is for windows/"),
        ({"edit": changed("layers", urls=["https://example.com/l"])}, "foreign layer"),
        ({"edit": changed("layers", digest="sha256:../../oci-layout")}, "not a SHA-256"),
        ({"edit": changed("layers", size="1")}, "malformed"),
        ({"edit": changed("layers", size=1 << 40)}, "limit of 128 GiB"),
        ({"edit": changed("layers", mediaType="text/plain")}, "text/plain"),
        ({"edit": changed("config", mediaType="a/chart")}, "a/chart"),
        ({"edit": changed("config", size=1 << 30)}, "limit of 4 MiB"),
        ({"edit": lambda manifest: manifest.update(schemaVersion=1)}, "schema version 1"),
        ({"edit": lambda manifest: manifest.update(manifests=[])}, "also an index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_cannot_be_run_is_refused(make_layout, options, words):
    with pytest.raises(SandboxError, match=words):
        import_image(make_layout(*LAYERS, **options), "app")


def test_of_several_images_the_name_picks_one(tmp_path):
    layout = Layout(tmp_path / "layout")
    key = "org.opencontainers.image.ref.name"
    layout.finish(
        *(layout.image([layer(file(n[-1]))]) | {"annotations": {key: n}} for n in ("v1", "app:v2"))
    )
    with pytest.raises(SandboxError, match=r"holds 2 images; .*: v1, app:v2"):
        import_image(layout, "app")
    for name in ("app:v1", "app:v2"):
        import_image(layout, name)
        assert contents(name) == {name[-1]: b""}


def test_an_archive_of_too_many_files_is_refused(make_layout, tmp_path, monkeypatch):
    (archive := tmp_path / "image.tar").write_bytes(packed(make_layout(*LAYERS)))
    with tarfile.open(archive) as tar:
        monkeypatch.setattr(bounds, "MOST_ARCHIVE_MEMBERS", len(tar.getnames()))
    import_image(archive, "app")
    monkeypatch.setattr(bounds, "MOST_ARCHIVE_MEMBERS", bounds.MOST_ARCHIVE_MEMBERS - 1)
    with pytest.raises(SandboxError, match="archive's number of files"):
        import_image(archive, "app")


def test_a_link_in_the_project_redirects_no_import_or_export(make_layout, project, tmp_path):
    (project / "in").symlink_to(layout := make_layout(*LAYERS))
    (project / "out.tar").symlink_to(target := tmp_path / "precious")
    target.write_text("kept")
    with pytest.raises(SandboxError, match="untrusted link"):
        import_image("in", "app")
    import_image(layout, "app")
    with pytest.raises(SandboxError, match="untrusted link"):
        export_image("app", "out.tar")
    assert target.read_text() == "kept"
    export_image("app", target)
    assert tarfile.is_tarfile(target)


def test_a_failed_export_keeps_the_old_file(make_layout, project):
    import_image(make_layout(*LAYERS), "app")
    with open(stored.blob_path(stored.directory(), stored.find("app").layers[1].digest), "ab") as f:
        f.write(b"rot")
    (project / "out.tar").write_text("old")
    with pytest.raises(SandboxError, match="does not match"):
        export_image("app", "out.tar")
    assert {path.name: path.read_text() for path in project.iterdir()} == {"out.tar": "old"}
    with pytest.raises(SandboxError, match="cannot export to"):
        export_image("app", project)
    assert len(list_images()) == 1
