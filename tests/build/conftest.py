import os
import stat
from pathlib import Path

import images
import pytest

import sfw_sandbox
from sfw_sandbox._image import stored
from sfw_sandbox._image.reader import Root


class Built:
    """An image, read back from the store. `files` has the content of all but its directories."""

    def __init__(self, entry, steps, notices):
        self.id, self.steps, self.notices = entry["id"], steps, notices
        self.image = stored.find(self.id)
        self.files, self.inodes = {}, {}
        with Root(self.image.root) as root:
            pending = root.list("/")
            while pending:
                self.inodes[path] = inode = root.lookup(path := pending.pop(), follow=False)
                content = os.fsdecode(root.content(inode))
                if stat.S_ISDIR(inode.mode):
                    pending += (f"{path}/{name}" for name in root.list(path))
                else:
                    self.files[path] = "-> " * stat.S_ISLNK(inode.mode) + content

    def rights(self, path):
        inode = self.inodes[path]
        return f"{stat.S_IMODE(inode.mode):o} {inode.uid}:{inode.gid}"

    def cached(self):
        return [line.endswith("(cached)") for line in self.steps]


@pytest.fixture
def write(project):
    """Makes files in the project from a mapping. Content that starts with "-> " is a symlink's."""

    def write(files):
        for name, content in files.items():
            (path := project / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str) and content.startswith("-> "):
                path.symlink_to(content[3:])
            else:
                path.write_bytes(os.fsencode(content))
                path.chmod(0o644)

    return write


@pytest.fixture
def build(project, tmp_path):
    """Builds the project with a Dockerfile that is kept outside it. Nothing is ever pulled."""

    def build(text=None, context=".", show=(), hide=(), **options):
        if text:
            options["dockerfile"] = Path(tmp_path, "Dockerfile")
            options["dockerfile"].write_text(text)
        config, steps, notices = sfw_sandbox.Config(pull="never", show=show, hide=hide), [], []
        entry = sfw_sandbox.build_image(
            "built",
            context,
            config=config,
            on_step=steps.append,
            on_notice=notices.append,
            **options,
        )
        return Built(entry, steps, notices)

    return build


@pytest.fixture
def base(project, tmp_path):
    """Stores the image `base`, from the entries of one layer."""

    def base(*entries, **settings):
        layout = images.layout(tmp_path / "base", [images.layer(*entries)], settings)
        sfw_sandbox.import_image(layout, "base")

    return base
