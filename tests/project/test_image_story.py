"""From a registry to two prepared sandboxes, as an ordinary user, with Debian's own packages."""

import pytest
from imaged import mirror_flags

DOCKERFILE = """
FROM {base}
RUN apt-get update -qq && apt-get install -qq -y --no-install-recommends make
RUN useradd --create-home tester
"""
MAKEFILE = "test:\n\ttest $$(cat n) = 1\n\tid -un >result\n"


@pytest.mark.timeout(600)
def test_pull_build_test_commit_and_start_two(sfw, token_registry, debian_layout):
    def succeeding(*words):
        done = sfw(*words, timeout=500)
        assert done.returncode == 0, done
        return done.stdout

    base = token_registry.push(debian_layout, "story/debian:1")
    succeeding("image", "pull", base)
    sfw.write("Dockerfile", DOCKERFILE.format(base=base))
    sfw.write("Makefile", MAKEFILE)
    sfw.write("n", "1")
    built = succeeding("image", "build", "-t", "task", *mirror_flags(), ".")
    no_runsc = {"SFW_SANDBOX_RUNSC": "/nonexistent"}
    assert sfw("image", "build", "-t", "task", *mirror_flags(), ".", env=no_runsc).stdout == built

    succeeding("run", "--image=task", "--user=tester", "--cow", "make", "test")
    assert not (sfw.project / "result").exists()
    succeeding("apply")
    assert (sfw.project / "result").read_text() == "tester\n"

    succeeding("create", "--id=first", "--image=task")
    succeeding("exec", "first", "su", "tester", "-c", "echo prepared >~/state")
    succeeding("exec", "first", "dpkg", "--remove", "make")
    succeeding("commit", "first", "prepared")
    for name in ("one", "two"):
        succeeding("create", f"--id={name}", "--image=prepared", "--user=tester")
        succeeding("exec", name, "sh", "-c", f"echo {name} >>~/state; ! command -v make")
    for name in ("one", "two"):
        assert succeeding("exec", name, "cat", "/home/tester/state") == f"prepared\n{name}\n"
