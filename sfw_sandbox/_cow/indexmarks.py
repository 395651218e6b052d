"""Inside, git's index marks hidden files as unchanged. No change set may hold those marks.

On the host, they would make git overlook the user's own edits to those files.
"""

import os

from .._fs.gitindex import LARGEST, Index
from .._fs.masks import INDEX, Mask
from .._runsc.plan import Workspace
from .blobs import Chunks


class IndexMarks:
    """Both methods keep a file's size, and pass any file but such an index on as it is."""

    def __init__(self, workspace: Workspace, masks: list[Mask]) -> None:
        self._masks = {workspace.name_of(mask.hides): mask for mask in masks if mask.form == INDEX}

    def added(self, path: str, size: int, chunks: Chunks) -> Chunks:
        return self._marked(path, size, chunks, is_marked=True)

    def removed(self, path: str, size: int, chunks: Chunks) -> Chunks:
        return self._marked(path, size, chunks, is_marked=False)

    def _marked(self, path: str, size: int, chunks: Chunks, *, is_marked: bool) -> Chunks:
        if path not in self._masks or size > LARGEST:
            return chunks
        directory = os.path.dirname(self._masks[path].hides)
        on_host = Index.read(directory)
        names = [name for name in self._masks[path].names if not on_host.is_marked(name)]
        return [Index(directory, b"".join(chunks)).with_marks(names, is_marked=is_marked)]
