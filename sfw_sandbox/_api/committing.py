"""Saving a running sandbox's root as a new image."""

import time
from typing import Any

from .._config.errors import SandboxError
from .._daemon.attached import Attached
from .._image import names, store
from .._job import rootlayer
from .images import entry_for


def commit(source: Attached, name: str) -> dict[str, Any]:
    names.parse_tag(name)
    home = source.plan.boot.home
    if not (root := source.plan.boot.image):
        raise SandboxError("only an image's root can be committed; start the sandbox with --image")
    with source.for_reading() as lease, store.transaction() as work:
        if not (base := work.stored_image(root.id)):
            raise SandboxError("the sandbox's image is not in this store; check XDG_DATA_HOME")
        with work.new_layer() as sink:
            rootlayer.write_layer(lease, sink)
        tree = work.tree(base)
        tree.apply(sink.layer)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        config = base.config | {"created": now}
        if history := config.get("history"):
            config["history"] = [*history, {"created": now, "created_by": "sfw-sandbox commit"}]
        image = work.add_image(config, [*base.layers, sink.layer], tree)
        work.tag(name, image)
    return entry_for(name, image) | {"left_out": [home.path] if source.plan.kept_home else []}
