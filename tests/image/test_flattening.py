"""From layers to a root."""

import os
import random
import stat
import subprocess
import tarfile
import tracemalloc

import images
import pytest
from harness import seeds, tree
from images import contents, directory, entry, file, hard_link, layer, opaque, symlink, whiteout

import sfw_sandbox
from sfw_sandbox import SandboxError, TooLargeError
from sfw_sandbox._image import bounds, listings, stored
from sfw_sandbox._image.flattening import Flattener


@pytest.mark.parametrize("compression", ["gzip", "zstd", ""])
def test_a_root_keeps_what_a_layer_says_of_its_files(flatten, compression):
    root = flatten(
        [
            directory("./", 0o700),
            directory("./tmp/", 0o1777, uid=5, gid=6),
            file("su", "x" * 5000, mode=0o6755, uid=1 << 31, gid=70000, mtime=1234.5),
            file("empty"),
            symlink("link", "/su", uid=7),
            hard_link("again", "./su", mode=0o6755, uid=1 << 31, gid=70000, mtime=1234.5),
            entry("pipe", tarfile.FIFOTYPE, mode=0o600),
            entry("disk", tarfile.BLKTYPE),
            entry("null", tarfile.CHRTYPE),
            hard_link("null-again", "null"),
        ],
        compression=compression,
    )
    assert root.list("/") == ["again", "empty", "link", "pipe", "su", "tmp"]
    su = root.lookup("link")
    assert (su.mode, su.uid, su.gid, su.links) == (stat.S_IFREG | 0o6755, 1 << 31, 70000, 2)
    assert su.mtime_ns == 1_234_500_000_000
    assert su == root.lookup("again")
    assert (root.read("su", 5000), root.read("empty", 0)) == (b"x" * 5000, b"")
    assert root.lookup("link", follow=False).uid == 7
    assert root.lookup("pipe").mode == stat.S_IFIFO | 0o600
    assert (root.lookup("tmp").mode, root.lookup("tmp").gid) == (stat.S_IFDIR | 0o1777, 6)
    assert (root.top.mode, root.top.links) == (stat.S_IFDIR | 0o755, 3)
    with pytest.raises(TooLargeError, match="4,999 bytes"):
        root.read("su", 4999)


def test_another_reader_finds_what_tar_unpacks(flatten, tmp_path):
    chance = random.Random(1)
    names = {"".join(chance.choices("!-.aZé", k=chance.randint(3, 100))) for _ in range(400)}
    tar = layer(
        directory("d"),
        *(file(f"d/{name}", chance.randbytes(chance.choice([0, 1, 4096, 4097]))) for name in names),
        symlink("link", "d/" * 500),
    )
    root = flatten(tar)
    (tmp_path / "tar").mkdir()
    subprocess.run(["tar", "-xpC", tmp_path / "tar"], input=tar, check=True)
    extract = ["fsck.erofs", f"--extract={tmp_path}/erofs", "--preserve-perms"]
    subprocess.run([*extract, stored.find("flat").root], check=True)
    assert tree(tmp_path / "erofs") == tree(tmp_path / "tar")
    assert root.list("d") == sorted(names, key=os.fsencode)
    assert all(root.lookup(f"d/{name}") and not root.lookup(f"d/{name}~") for name in names)


def test_runsc_reads_directories_of_many_blocks_and_long_names(own_sfw, tmp_path):
    folders = {
        "a": ["!", "-", *(f"{n:03}".ljust(3 + n % 253, "x") for n in range(500))],
        "b": [f"{n:0200}" for n in range(60)],
        "c": [f"{n:02}".ljust(255, "x") for n in range(60)],
    }
    paths = [f"{folder}/{name}" for folder, names in folders.items() for name in names]
    layout = images.busybox_layout(tmp_path / "layout", layer(*(file(p, "1") for p in paths)))
    assert own_sfw("image", "import", layout, "box").returncode == 0
    # A name is looked up in one way before its directory is listed, and in another afterwards.
    script = "cd /; xargs cat | wc -c; find a b c -mindepth 1 | sort; cat a/* b/* c/* | wc -c"
    done = own_sfw.sh(script, "--image", "box", input="\n".join(paths[::2]))
    assert done.stdout.split() == [str(len(paths[::2])), *paths, str(len(paths))]


def test_blocks_of_any_names_are_in_order_and_end_as_an_older_runsc_needs(reached):
    for seed in seeds(200):
        chance = random.Random(seed)
        shared, shortest = b"p" * chance.choice([0, 100, 200]), chance.choice([1, 130, 255])
        tails = (chance.choices(b"\1a\xff", k=chance.randint(shortest, 255)) for _ in range(80))
        names = sorted({(shared + bytes(tail))[:255] for tail in tails})
        blocks = list(listings.blocks_of(names))
        listed = [name for block in blocks for name in block]
        assert listed == sorted({*listed, *names})
        assert max(map(len, listed)) <= 255
        for block in blocks[:-1]:
            assert block[0] in names
            assert 0 <= 4096 - sum(12 + len(name) for name in block) <= 255 - len(block[-1])
        reached("filled", listed != names)


def test_a_directory_of_the_longest_names_is_whole(flatten):
    names = [f"{number:0200}" for number in range(50)] + [f"1{number:0254}" for number in range(50)]
    assert flatten(list(map(file, names))).list("/") == names


LOWER = [file("d/old", "1"), file("d/sub/old", "2"), file("f", "3"), symlink("l", "d")]
KEPT = {"d": None, "d/old": b"1", "d/sub": None, "d/sub/old": b"2", "f": b"3", "l": "d"}
D = ["d/old", "d/sub", "d/sub/old"]


@pytest.mark.parametrize(
    ("upper", "gone", "added"),
    [
        ([whiteout("f"), whiteout("absent")], ["f"], {}),
        ([whiteout("d")], ["d", *D], {}),
        ([whiteout("l")], ["l"], {}),
        ([whiteout("l/old")], ["d/old"], {}),
        ([whiteout("f/below")], [], {}),
        ([whiteout("f"), file("f", "new")], [], {"f": b"new"}),
        ([file("f", "new"), whiteout("f")], [], {"f": b"new"}),
        ([file("d/new"), whiteout("d")], D, {"d/new": b""}),
        ([opaque("d"), file("d/sub/new")], D, {"d/sub": None, "d/sub/new": b""}),
        ([file("d/sub/new"), opaque("d")], D, {"d/sub": None, "d/sub/new": b""}),
        ([hard_link("d/h", "f"), opaque("d")], D, {"d/h": b"3"}),
        ([opaque(".")], list(KEPT), {}),
        ([file("d", "now a file")], D, {"d": b"now a file"}),
        ([directory("f"), file("f/in")], [], {"f": None, "f/in": b""}),
        ([directory("l"), file("l/in")], [], {"l": None, "l/in": b""}),
        ([directory("d", 0o700)], [], {}),
        ([file("l/new")], [], {"d/new": b""}),
        ([hard_link("h", "l/old"), file("d/old", "new")], [], {"h": b"1", "d/old": b"new"}),
        ([hard_link("f", "f")], [], {}),
        ([entry("f", tarfile.CHRTYPE)], ["f"], {}),
        ([file("l/a"), symlink("l", "d/sub"), file("l/b")], [],
         {"l": "d/sub", "d/a": b"", "d/sub/b": b""}),
    ],
)  # fmt: skip
def test_a_layer_changes_the_one_below(flatten, upper, gone, added):
    kept = {path: content for path, content in KEPT.items() if path not in gone}
    assert contents(flatten(LOWER, upper)) == kept | added


def test_no_name_leads_out_of_the_image(flatten, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("the host's")
    root = flatten(
        [
            file("../../up", "1"),
            file(f"{outside}/absolute", "2"),
            symlink("out", outside),
            file("out/through", "3"),
            symlink("climb", "../../../.."),
            file("climb/climbed", "4"),
            whiteout("out/kept"),
        ]
    )
    assert tree(outside) == {"kept": (0o644, b"the host's")}
    paths = ["up", f"{outside}/absolute", f"{outside}/through", "climbed", "out/kept"]
    assert [root.read(path, 99) for path in paths] == [b"1", b"2", b"3", b"4", None]
    assert root.resolve("/climb/../out/missing/tail") == f"{outside}/missing/tail"
    with pytest.raises(SandboxError, match="is a hard link to"):
        flatten([hard_link("stolen", outside / "kept")])


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_long_and_odd_names_in_each_form_of_tar(flatten, form):
    long = "d" * 90 + "/" + "n" * 90
    target = "t" * (90 if form == tarfile.USTAR_FORMAT else 900)
    uid = 5 if form == tarfile.USTAR_FORMAT else 1 << 30
    entries = [file(long, "1", uid=uid), file(b"caf\xe9\n", "2"), symlink("link", target)]
    root = flatten(layer(*entries, form=form))
    assert contents(root) == {"d" * 90: None, long: b"1", "caf\udce9\n": b"2", "link": target}
    assert root.lookup(long).uid == uid


@pytest.mark.parametrize("form", ["gnu", "0.0", "0.1", "1.0"])
def test_a_sparse_file_stays_sparse(flatten, tmp_path, form):
    with open(tmp_path / "holes", "wb") as made:
        for number in range(1, 60):
            made.seek(number * 300_000)
            made.write(b"%d" % number)
        made.truncate(20 << 20)
    (tmp_path / "after").write_text("next")
    flags = ["--format=gnu"] if form == "gnu" else ["--format=pax", f"--sparse-version={form}"]
    tar = subprocess.check_output(["tar", "-cS", *flags, "-C", tmp_path, "holes", "after"])
    assert len(tar) < 1 << 20
    assert contents(flatten(tar)) == {"after": b"next", "holes": (tmp_path / "holes").read_bytes()}
    assert os.stat(stored.find("flat").root).st_blocks * 512 < 2 << 20


def test_a_layer_may_be_empty_or_lack_its_end(flatten):
    assert contents(flatten(b"", layer(), layer(file("a", "12"))[:514])) == {"a": b"12"}


def claiming(kind, size):
    member, _ = entry("big", kind, size=size)
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("tar", "words"),
    [
        (b"not a tar" * 100, "is not a tar"),
        (layer(file("a", "x" * 2000))[:1024], "is cut short"),
        (b"b" + layer(file("a"))[1:], "damaged header"),
        (layer(file("a"), file("a/b")), "a/b is below a file"),
        (layer(symlink("a", "a"), file("a/b")), "too many symlinks"),
        (layer(symlink("a", "")), "symlink to nothing"),
        (layer(directory("d"), hard_link("a", "d")), "not a file there"),
        (layer(file("d/.wh..")), "whiteout of no file"),
        (layer(file("a", uid=1 << 32)), "owner or group"),
        (layer(file("a", pax_headers={"path": "a\0b"})), "damaged header"),
        (layer(entry("\x1b[2J", b"M")), "unknown type"),
        (layer(file("\x1b[2J" + "n" * 252)), r"name \\x1b.* limit of 255 bytes"),
        (layer(file("n" * 256 + "/a")), "limit of 255 bytes"),
        (layer(file(("n" * 200 + "/") * 21)), "limit of 4095 bytes"),
        (layer(symlink("a", "t" * 4096)), "limit of 4095 bytes"),
        (layer(file("d/" * 256 + "f")), "depth .* limit of 256"),
        (layer(symlink("l", "d/" * 200), file("l/" + "d/" * 99 + "f")), "depth .* limit of 256"),
        (claiming(tarfile.XHDTYPE, 1 << 40), "header .* limit of 1 MiB"),
        (claiming(tarfile.GNUTYPE_LONGNAME, 1 << 40), "header .* limit of 1 MiB"),
        (claiming(tarfile.XHDTYPE, 0) * 99, "damaged header"),
        (claiming(tarfile.REGTYPE, 1 << 40), "size is over the limit of 128 GiB"),
        (bytes(20 << 20), "far past its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused_in_one_line_and_leaves_nothing(flatten, tar, words):
    with pytest.raises(SandboxError, match=words) as refusal:
        flatten(tar)
    assert str(refusal.value).isprintable()
    assert images.in_store() == []


def test_what_is_just_within_the_bounds_is_taken(flatten):
    root = flatten([file("d/" * 255 + "n" * 255, "deep"), symlink("a", "t" * 4095)])
    assert root.read("d/" * 255 + "n" * 255, 9) == b"deep"
    assert root.readlink("a") == "t" * 4095


@pytest.mark.parametrize(
    ("bound", "most", "words"),
    [
        ("MOST_ENTRIES", 6, "number of files"),
        ("MOST_LAYERS", 3, "number of layers"),
        ("MOST_BYTES", 3 * 102400 + 20480, "image's size"),
    ],
)
def test_the_bounds_count_over_all_layers(flatten, monkeypatch, bound, most, words):
    monkeypatch.setattr(bounds, bound, most)
    layers = [[file(f"d{number}/f", "x" * 98304)] for number in range(4)]
    assert len(flatten(*layers[:3]).list("/")) == 3
    with pytest.raises(TooLargeError, match=words):
        flatten(*layers)


def test_a_file_that_the_disk_has_no_room_for_is_refused_before_it_is_read(flatten, monkeypatch):
    disk = list(os.statvfs("/"))
    disk[4] = (bounds.SPARE_BYTES + (50 << 20)) // disk[1]
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result(disk))
    with pytest.raises(TooLargeError, match="on the store's disk"):
        flatten(claiming(tarfile.REGTYPE, 51 << 20))
    with pytest.raises(SandboxError, match="is cut short"):
        flatten(claiming(tarfile.REGTYPE, 49 << 20))


def test_memory_does_not_grow_with_a_layers_size(make_layout):
    layout = make_layout(layer(file("large", bytes(64 << 20))))
    tracemalloc.start()
    try:
        sfw_sandbox.import_image(layout, "large")
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_mangled_layer_is_taken_or_refused_but_never_a_crash(reached, tmp_path):
    sparse = {"GNU.sparse.size": "9", "GNU.sparse.map": "0,1,8,1"}
    whole = layer(
        file("d/" + "n" * 120, "data", mtime=1.5),
        symlink("l", "d"),
        hard_link("l/h", "l"),
        file("s", "ab", pax_headers=sparse),
        opaque("d"),
    ).rstrip(b"\0") + bytes(512)
    used = [at for at, byte in enumerate(whole) if byte]
    for seed in seeds(400):
        chance, tar = random.Random(seed), bytearray(whole)
        at = chance.choice(used)
        tar[at] = chance.choice(b"\0\x80\xff-./0129 \nSLx")
        start = at - at % 512
        if whole[start + 257 : start + 262] == b"ustar":
            tar[start + 148 : start + 156] = b" " * 8
            tar[start + 148 : start + 155] = b"%06o\0" % sum(tar[start : start + 512])
        step = chance.choice([100, 512, 1 << 20])
        root = Flattener(f"{tmp_path}/root")
        try:
            root.apply_tar((bytes(tar[at : at + step]) for at in range(0, len(tar), step)), "it")
            root.flush()
            reached("taken")
        except SandboxError:
            reached("refused")
        finally:
            root.close()
            os.unlink(root.path)
