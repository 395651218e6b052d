"""Plain writes for both sides. Every boot loads this, so it imports nothing of ours."""

import posix


def write_all(fd: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[posix.write(fd, view) :]


def make_directories(path: bytes) -> None:
    parts = path.split(b"/")
    for end in range(1, len(parts) + 1):
        directory = b"/".join(parts[:end])
        if directory and not posix.access(directory, posix.F_OK):
            try:
                posix.mkdir(directory, 0o777)
            except FileExistsError:
                continue
