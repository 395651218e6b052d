"""Putting a profile's options under those of the command line."""

from .._model.errors import SandboxError
from .._model.options import Options


def with_profile(flags: Options) -> Options:
    if not flags.profile_name():
        return flags
    from .._model import profiles

    try:
        return profiles.applied_to(flags)
    except SandboxError as error:
        from .background import report_failure

        report_failure(flags.report, error)
        raise
