"""A store of images at version 1 keeps opening. It was recorded after one `image import`."""

import subprocess
from pathlib import Path

from images import contents, file, layer

import sfw_sandbox
from sfw_sandbox._image import store, stored

NAME = "example.com/app:1"


def test_its_image_is_listed_read_built_on_and_exported(project):
    (data := project.parent / ".local/share/sfw-sandbox").mkdir(parents=True)
    recorded = Path(__file__).with_name("images-v1.tar.gz")
    subprocess.run(["tar", "-xf", recorded, "-C", data], check=True)
    assert [image["name"] for image in sfw_sandbox.list_images()] == [NAME]
    image = stored.find(NAME)
    assert image.command == ["sh"]
    files = {"etc": None, "etc/a": b"1", "l": "etc"}
    assert contents(NAME) == files
    with store.transaction() as work:
        with work.new_layer() as sink:
            sink.write(layer(file("l/b", "2")))
        (tree := work.tree(image)).apply(sink.layer)
        work.tag("more", work.add_image({}, [*image.layers, sink.layer], tree))
    sfw_sandbox.remove_image(NAME)
    sfw_sandbox.export_image("more", "more.tar")
    assert contents("more") == files | {"etc/b": b"2"}
    sfw_sandbox.remove_image("more")
    sfw_sandbox.import_image("more.tar", "again")
    assert contents("again") == files | {"etc/b": b"2"}
