"""Mounting an image in a sandbox whose runsc ignores that kind of mount in the spec.

Such builds take it as the request that `runsc debug --mount` sends. Sending it from here spares
the start of a second runsc, which would add a fifth to each boot.
"""

import json
import os
from contextlib import closing

from .._sys import forking
from .._wire import layout, messages

_LONGEST_REPLY = 64 * 1024


def mount(bundle: str, sandbox_id: str, image: str, seconds: float) -> str:
    """Returns runsc's complaint, or nothing."""
    arguments = {"ContainerID": sandbox_id, "Source": "image", "Destination": layout.IMAGE}
    request = {"method": "containerManager.Mount", "arg": arguments | {"FsType": "erofs"}}
    with closing(forking.private_socket()) as control, open(image, "rb", 0) as file:
        control.settimeout(seconds)
        directory = os.open(bundle, os.O_PATH)  # Its own path may be too long for a socket's.
        try:
            control.connect(f"/proc/self/fd/{directory}/runsc-{sandbox_id}.sock")
        finally:
            os.close(directory)
        messages.send_packet(control, json.dumps(request).encode(), [file.fileno()])
        reply = json.loads(control.recv(_LONGEST_REPLY))
    return "" if reply.get("success") else str(reply.get("err") or "no reason given")
