"""Putting a profile's options under those of the command line."""

from .._model.errors import SandboxError
from .._model.options import Options
from . import printing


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


def for_pool(options: Options) -> Options:
    """Without what serves one sandbox alone, which only a profile can have brought in."""
    if options.cache or options.cache_key or options.publish or options.continue_:
        notice = "a pool takes no cache, publish or continue, so the profile's are left out"
        printing.notify(notice, quiet=options.quiet)
    return options.replace(cache=None, cache_key=None, publish=(), continue_=False)
