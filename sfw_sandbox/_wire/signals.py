"""The `signal` module without its enums, whose import costs more than the rest of a warm run."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

__all__ = ["signal"]
