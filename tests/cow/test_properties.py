import contextlib
import hashlib
import json
import random
import shutil
import subprocess

import pytest
from harness import seeds, tree

import sfw_sandbox as sfw
from sfw_sandbox._cow import hosttree

STEPS = [
    "echo {n} >{a}",
    "echo {n} >>{a}",
    "rm -rf {a}",
    "mkdir -p {a}",
    "mkdir -p {a} && echo {n} >{a}/x",
    "rm -rf {a}; mkdir {a}",
    "mv -T {a} {b}",
    "rm -rf {a}; ln -s nowhere/{n} {a}",
    "chmod {mode} {a}",
    "cp -RT {a} {b}.copy",
    "true >{a}",
]


def edits(chance, count):
    def path():
        return "/".join(chance.choices("xyz", k=chance.randint(1, 3)))

    def step():
        mode = chance.choice([700, 755, 750])
        return chance.choice(STEPS).format(
            a=path(), b=chance.choice("xyz"), n=chance.randint(0, 3), mode=mode
        )

    return "exec 2>/dev/null\n" + "\n".join(step() for _ in range(count))


def edited_both_ways(project, seed):
    chance = random.Random(seed)
    subprocess.run(["sh", "-c", edits(chance, 60)], cwd=project)
    direct = shutil.copytree(project, project.parent / "direct", symlinks=True)
    script = edits(chance, 30) + "\necho done >last"
    subprocess.run(["sh", "-c", script], cwd=direct)
    result = sfw.run(["sh", "-c", script], sfw.Config(cow=True))
    return sfw.Changes(result.changes["id"]), tree(direct)


@pytest.mark.parametrize("seed", seeds(4))
def test_apply_gives_the_same_tree_as_direct_edits(project, seed):
    changes, expected = edited_both_ways(project, seed)
    changes.apply()
    assert tree(project) == expected


@pytest.mark.parametrize("seed", seeds(4))
def test_an_apply_interrupted_again_and_again_can_be_finished(project, monkeypatch, seed):
    changes, expected = edited_both_ways(project, seed)
    left = [0]

    def interruptible(method):
        def step(*args, **kwargs):
            left[0] -= 1
            if left[0] == 0:
                raise KeyboardInterrupt
            return method(*args, **kwargs)

        return step

    for name in ("remove", "make_directory", "make_link", "write_file", "set_directory_mode"):
        monkeypatch.setattr(
            hosttree.HostTree, name, interruptible(getattr(hosttree.HostTree, name))
        )
    for steps in range(1, 500):
        left[0] = steps // 3 + 2
        with contextlib.suppress(KeyboardInterrupt):
            changes.apply()
            break
    assert tree(project) == expected
    assert steps > 2


def test_a_version_1_change_set_opens(project, state):
    """As release 0.1.0 wrote it. Every later release must open it, so these never change."""
    digest = hashlib.sha256(b"hi\n").hexdigest()
    new = {"type": "file", "mode": 420, "size": 3, "content": digest, "stamp": ""}
    changes = {"version": 1, "directory": str(project), "prefix": "", "hidden": [], "left_out": []}
    changes["changes"] = [{"path": "a", "old": None, "new": new, "stale": False}]
    record = {"version": 1, "id": "old", "kind": "changes", "state": "ended", "cow": True}
    record |= {"command": ["x"], "created_at": 1.0, "directory": str(project)}
    record["result"] = {"status": "exited", "exit_code": 0}
    (state / "runs/old/blobs").mkdir(parents=True)
    (state / "runs/old/blobs" / digest).write_bytes(b"hi\n")
    (state / "runs/old/changes.json").write_text(json.dumps(changes))
    (state / "runs/old/record.json").write_text(json.dumps(record))
    assert sfw.Changes().apply()["applied"] == ["a"]
    assert tree(project) == {"a": (0o644, b"hi\n")}


@pytest.mark.parametrize("seed", seeds(3))
def test_stacked_runs_give_the_same_tree_as_direct_edits(project, seed):
    edited_both_ways(project, seed)
    for count in (20, 21):
        script = edits(random.Random(seed * 100 + count), count)
        subprocess.run(["sh", "-c", script], cwd=project.parent / "direct")
        sfw.run(["sh", "-c", script], sfw.Config(continue_=True))
    sfw.Changes().apply()
    assert tree(project) == tree(project.parent / "direct")
