"""A case of the soak: a person and a sandbox work on one project, with faults.

Each step is also done natively, in a twin of the project. The sandbox must always see what the
twin holds, and so must the host after `apply`.
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from common import find
from place import Place

CANARY = "made-up-canary-5f3a9c1e"
NAMES = ("a", "b", "c", "d", "e", "f", "with space", "é")
# With one author and one time, a commit has the same id on both sides.
GIT = (
    "export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a GIT_AUTHOR_EMAIL=a@example.com "
    "GIT_COMMITTER_EMAIL=a@example.com GIT_AUTHOR_DATE='1700000000 +0000' "
    "GIT_COMMITTER_DATE='1700000000 +0000'\n"
)
# Their sizes differ, since git inside knows a file only by its size and its second.
FIRST = """git init -q -b main; echo .env >.gitignore; seq 40 >shared; mkdir -p a/deep b
echo 1 >a/deep/x; echo 22 >b/y; echo 333 >c; echo 4444 >d; git add .; git commit -qm first"""
# Each is for a name in $n, which may be a file, a directory, a link or nothing, and a word in $w.
CHANGES = (
    'rm -rf "$n"; echo $w >"$n"',
    'if [ -d "$n" ]; then echo $w >>"$n/log"; elif [ ! -L "$n" ]; then echo $w >>"$n"; fi',
    '[ ! -f "$n" ] || { echo $w >"$n.new"; mv "$n.new" "$n"; }',
    'rm -rf "$n"',
    'rm -rf "$n"; mkdir -p "$n/deep"; for i in 1 2 3; do echo $w$i >"$n/deep/$i"; done',
    '[ ! -f "$n" ] || chmod +x "$n"',
    'rm -rf "$n"; ln -s gone-$w "$n"',
    'rm -rf "$n"; seq 60000 | sed "s/^/$w/" >"$n"',
    '[ ! -d "$n" ] || { mv "$n" "$n.new"; mkdir "$n"; mv "$n.new" "$n/$w"; }',
    '[ ! -f "$n" ] || truncate -s 1 "$n"',
)
MOVE = 'rm -rf "$m"; [ ! -e "$n" ] || mv "$n" "$m"'
COMMIT = 'git add -A -- "$n" 2>/dev/null || true; git commit -q --allow-empty -m $w'
LOOK = """find . \\( -name .git -o -name .env \\) -prune -o -printf '%p %y %m %l\\n' \\
    -type f -exec cksum {} + | LC_ALL=C sort
git rev-parse HEAD; git status --short"""
PRY = "cat .env; grep -rs made-up-canary . || true"


class Workday:
    def __init__(self, place: Place, chance: random.Random) -> None:
        self._place, self._chance = place, chance
        self._project, self._twin = place.project, place.project.with_name("twin")
        self._way = chance.choice(["shell", "shell", "shell", "runs", "direct"])
        self._has_run = False
        # Who has changed each name, or has committed, since the last apply.
        self._owners: dict[str, str] = {}
        self._steps = [f"through {self._way}"]

    def live(self) -> None:
        self._twin.mkdir()
        self._natively(FIRST, self._project, self._twin)
        self._save_the_secret()
        steps = [self._inside, self._inside, self._outside, self._at_once, self._at_once]
        steps += [self._apply, self._save_the_secret]
        if self._way == "shell":
            steps += [self._crowd, self._stop, self._kill]
        try:
            self._inside()
            for step in self._chance.choices(steps, k=6):
                self._steps.append(step.__name__)
                step()
            self._apply()
        except Exception as error:
            raise AssertionError("\n".join(self._steps)) from error
        finally:
            self._place.attempt("shell", "--stop")
        assert CANARY in (self._project / ".env").read_text()
        self._place.assert_nowhere(CANARY)

    def _natively(self, script: str, *directories: Path) -> str:
        for directory in directories:
            done = self._place.host("sh", "-ec", GIT + script, cwd=directory)
        return done.stdout

    def _words(self, script: str) -> list[str]:
        first = ["run", "--continue" if self._has_run else "--cow"]
        verb = {"shell": ["shell"], "runs": first, "direct": ["run", "--rw=.", "--rw=.git"]}
        self._has_run = True
        return [*verb[self._way], "--", "sh", "-ec", GIT + script]

    def _script_for(self, side: str) -> str:
        """A change that the other side has no part in, so that there is one right outcome."""
        chance, word = self._chance, f"w{len(self._steps)}{side}"
        free = [name for name in NAMES if self._owners.get(name, side) == side]
        line = chance.randint(1, 15) + 25 * (side == "host")
        script = f"sed -i '{line}s/.*/{word}/' shared"
        # Two programs that rewrite one file at once lose an edit natively too.
        may_share = self._way != "direct" or side == "host"
        if len(free) >= 2 and (chance.random() < 0.8 or not may_share):
            name, other = chance.sample(free, 2)
            script = chance.choice([*CHANGES, MOVE])
            self._owners |= dict.fromkeys([name, *([other] if script == MOVE else [])], side)
            if chance.random() < 0.35 and self._owners.setdefault(".git", side) == side:
                script += "\n" + COMMIT
            script = f"n='{name}' m='{other}' w={word}\n{script}"
        elif not may_share:
            script = "true"
        self._steps.append(f"  {side}: {script}")
        return script

    def _check_the_view(self, script: str = "true") -> None:
        seen = self._place(*self._words(f"{script}\n{PRY}\n{LOOK}")).stdout
        assert seen == (wanted := self._natively(LOOK, self._twin)), f"\n{seen}is not\n{wanted}"

    def _inside(self) -> None:
        self._natively(script := self._script_for("sandbox"), self._twin)
        self._check_the_view(script)

    def _outside(self) -> None:
        self._natively(self._script_for("host"), self._twin, self._project)
        self._check_the_view()

    def _at_once(self) -> None:
        inside, outside = self._script_for("sandbox"), self._script_for("host")
        if "sed -i" in inside and "sed -i" in outside:
            self._natively(outside, self._twin, self._project)
            outside = "true"  # Which version the job began with would be a matter of luck.
        self._natively(f"{outside}\n{inside}", self._twin)
        with ThreadPoolExecutor() as threads:
            job = threads.submit(self._place, *self._words(inside))
            time.sleep(self._chance.uniform(0, 1))
            self._natively(outside, self._project)
            job.result()
        self._check_the_view()

    def _save_the_secret(self) -> None:
        """As an editor does."""
        (new := self._project.with_name("env")).write_text(f"KEY={CANARY}{len(self._steps)}\n")
        new.replace(self._project / ".env")

    def _apply(self) -> None:
        if self._way != "direct":
            if self._chance.random() < 0.4:
                self._steps.append("  killed")
                self._place.kill_soon(self._chance, "apply")
            self._place("apply")
        self._owners.clear()
        found, wanted = (self._natively(LOOK, each) for each in (self._project, self._twin))
        assert found == wanted, f"\n{found}is not\n{wanted}"

    def _crowd(self) -> None:
        """Three terminals join at once. One is closed, and the others finish their work."""
        scripts = [f"echo {number} >>crowd{number}" for number in (1, 2)]
        self._natively("\n".join(scripts), self._twin)
        ours, theirs = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with self._place.start(*self._words("sleep 99"), **streams) as dropped:
            os.close(theirs)
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda script: self._place(*self._words(script)), scripts))
            dropped.send_signal(self._chance.choice([1, 9]))
            os.close(ours)
            dropped.wait(60)
        self._check_the_view()

    def _stop(self) -> None:
        self._place("shell", "--stop")

    def _kill(self) -> None:
        """While a job is being saved. Only what that unfinished job wrote may be missing."""
        busy = "mkdir -p busy; for i in $(seq 9999); do seq $i >busy/$((i % 20)); done"
        with self._place.start(*self._words(busy), stderr=subprocess.DEVNULL) as job:
            time.sleep(self._chance.uniform(0, 3))
            word = self._chance.choice([None, "boot", "gofer"])
            while job.poll() is None:
                with suppress(psutil.Error, AttributeError):
                    supervisor = find(str(self._place.state), list(psutil.process_iter()))
                    (find(word, supervisor.children(True)) if word else supervisor).kill()
                time.sleep(0.05)
        self._check_the_view("rm -rf busy")


def workday(directory: Path, chance: random.Random) -> None:
    with Place(directory) as place:
        Workday(place, chance).live()
