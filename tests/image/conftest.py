import itertools
import subprocess

import images
import pytest

import sfw_sandbox
from sfw_sandbox._image import stored, transport
from sfw_sandbox._image.reader import Root


@pytest.fixture(autouse=True)
def own_store(project, tmp_path, monkeypatch):
    """Each test has a store and logins of its own, and does not wait between attempts."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setattr(transport, "PAUSES", (0, 0, 0))


@pytest.fixture
def make_layout(tmp_path):
    numbers = itertools.count()
    return lambda *layers, **options: images.layout(
        tmp_path / f"layout{next(numbers)}", layers, **options
    )


@pytest.fixture
def flatten(make_layout):
    """Imports layers, each a tar or a list of entries, and returns the checked root, open."""
    opened = []

    def run(*layers, **options):
        tars = [each if isinstance(each, bytes) else images.layer(*each) for each in layers]
        sfw_sandbox.import_image(make_layout(*tars, **options), "flat")
        path = stored.find("flat").root
        subprocess.run(["fsck.erofs", "--extract", path], check=True)
        opened.append(Root(path))
        return opened[-1]

    yield run
    for root in opened:
        root.close()
