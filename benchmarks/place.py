"""A project, a state directory and stores that belong to one case of the soak."""

import os
import random
import subprocess
import time
from pathlib import Path

from common import PATIENCE, SFW


class Place:
    """Calling it runs sfw-sandbox there, which must succeed."""

    def __init__(self, directory: Path) -> None:
        self.project, self.state, self.data, self._cache = (
            directory / name for name in ("project", "state", "data", "cache")
        )
        self.project.mkdir()
        self.env = os.environ | {
            "SFW_SANDBOX_STATE_DIR": str(self.state),
            "XDG_DATA_HOME": str(self.data),
            "XDG_CACHE_HOME": str(self._cache),
        }

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self.attempt("shell", "--stop")
        if not failure:
            self("prune", "--force")
            assert not (left := [*self.state.glob("live/*"), *self.state.glob("runs/*")]), left

    def _run(self, *argv: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        settings = {"cwd": cwd or self.project, "env": self.env, "timeout": PATIENCE}
        return subprocess.run(argv, input="", capture_output=True, errors="replace", **settings)

    def host(self, *argv: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        done = self._run(*argv, cwd=cwd)
        assert not done.returncode, done
        return done

    def __call__(self, *words: str) -> subprocess.CompletedProcess[str]:
        return self.host(SFW, *words)

    def attempt(self, *words: str) -> subprocess.CompletedProcess[str]:
        """It may fail, but must then say why, in its own words."""
        done = self._run(SFW, *words)
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done
        assert done.stderr or not done.returncode, done
        return done

    def start(self, *words: str, **streams: int) -> subprocess.Popen[bytes]:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | streams
        return subprocess.Popen([SFW, *words], cwd=self.project, env=self.env, **streams)

    def kill_soon(self, chance: random.Random, *words: str, longest: float = 1.5) -> None:
        with self.start(*words) as process:
            time.sleep(chance.uniform(0.1, longest))
            process.kill()

    def assert_nowhere(self, secret: str) -> None:
        for top in (self.state, self.data, self._cache):
            for path in top.rglob("*"):
                assert not path.is_file() or secret.encode() not in path.read_bytes(), path
