"""A refused write leaves the host's file as it was."""

import pytest
from imaged import store_busybox

EMPTY_THEM = "for file in kept 'a b/kept' /data/kept build/kept; do true > \"$file\"; done"


@pytest.mark.as_root
@pytest.mark.without_unshare
@pytest.mark.parametrize("has_image", [False, True])
def test_opening_to_truncate_empties_only_what_is_writable(sfw, has_image):
    kept = [sfw.write(path, "text") for path in ("kept", "a b/kept", sfw.base / "data/kept")]
    writable = sfw.write("build/kept", "text")
    flags = ["--ro", "a b", "--ro", f"{sfw.base}/data:/data", "--rw", "build"]
    done = sfw.sh(EMPTY_THEM, *flags, *([store_busybox(sfw)] if has_image else []))
    assert done.stderr.count("Read-only file system") == 3, done
    assert [path.read_text() for path in kept] == ["text"] * 3
    assert writable.read_text() == ""
