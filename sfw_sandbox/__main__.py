"""The entry point on both sides: PID 1 of a sandbox is the worker, and all else is the CLI."""

import posix

from ._wire import layout


def main() -> None:
    sandbox_id = posix.environ.get(layout.ID_VARIABLE.encode(), b"")
    if posix.getpid() == 1 and layout.marker_matches(sandbox_id):
        from ._worker.main import main as start
    else:
        import gc

        gc.set_threshold(50_000)  # Collections during the imports would find nothing.
        from ._cli.entry import main as start
    start()


if __name__ == "__main__":
    main()
