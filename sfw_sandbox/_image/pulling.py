"""Pulling an image into the store."""

from collections.abc import Sequence

from .._config.errors import SandboxError
from .._config.types import Progress
from .._net.netrules import Rule
from . import bounds, documents, names, store, stored
from .layers import no_progress
from .registry import Repository
from .stored import Image


def ensure(
    name: str, policy: str, progress: Progress | None = None, rules: Sequence[Rule] | None = None
) -> Image:
    """The stored image, pulled first if `policy` says so: "missing", "always" or "never".

    With `rules`, the pull reaches only public addresses and those that they allow.
    """
    is_id = names.is_only_id(name)
    if (policy != "always" or is_id) and (image := stored.find(name)):
        return image
    if is_id:
        raise stored.missing(name)
    if policy == "never":
        raise SandboxError(
            f"the image {name} is not stored, and --pull is never; run `sfw-sandbox image pull "
            f"{name}`"
        )
    try:
        return pull(name, progress or no_progress, rules)
    except store.UnfinishedError as error:
        if policy == "always":
            raise
        raise store.UnfinishedError(f"the image {name} is not stored: {error}") from None


def pull(name: str, progress: Progress, rules: Sequence[Rule] | None = None) -> Image:
    reference = names.parse(name)
    repository = Repository(reference, rules)
    with store.transaction() as work:
        progress(f"Looking up {reference}", 0, None)
        manifest = documents.find_manifest(repository.top_manifest(), repository.manifest)
        image = work.stored_image(manifest.config.digest)
        if image is None:
            config = documents.fetch_checked(manifest.config, repository.small_blob)
            diff_ids = documents.check_config(config, len(manifest.layers))
            _download(work, repository, manifest.layers, progress)
            pairs = zip(manifest.layers, diff_ids, strict=True)
            layers = [work.layer(blob.digest, diff_id) for blob, diff_id in pairs]
            image = work.add_image(config, layers, progress=progress)
        work.tag(reference.full, image, manifest.digests)
    return image


def _download(
    work: store.Transaction,
    repository: Repository,
    blobs: list[documents.Descriptor],
    progress: Progress,
) -> None:
    needed = {blob.digest: blob for blob in blobs if not work.has_blob(blob.digest)}
    done, total = 0, sum(blob.size for blob in needed.values())
    bounds.Room(work.directory).take(total)
    for number, blob in enumerate(needed.values(), 1):
        if not work.has_blob(blob.digest):  # Another pull may have brought it by now.
            with work.new_file() as file:
                for piece in repository.blob(blob):
                    file.write(piece)
                    progress(
                        f"Downloading layer {number} of {len(needed)}", done + file.size, total
                    )
            if file.digest != blob.digest:
                raise documents.mismatch(blob.digest)
            work.add_blob(file)
        done += blob.size
