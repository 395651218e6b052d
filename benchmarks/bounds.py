"""Input at each stated bound, and at twice that, under caps of 60 s and 1 GiB.

Fails unless the first is taken and the second is refused in our own words.
Usage: python benchmarks/bounds.py [CASE]...
"""

import json
import os
import sys
from pathlib import Path

from common import SFW, call, over_mcp, scratch_project, watched

# isort: split
import images

KIB, MIB = 1 << 10, 1 << 20
RUN = ["run", "--", "true"]


def filled(start: str, line: str, size: int) -> str:
    return start + line * ((size - len(start)) // len(line))


def env_file(size: int) -> list[str]:
    Path("variables").write_text(filled("", "A='b'\n", size))
    return ["run", "--env-file=variables", "true"]


def profile(size: int) -> list[str]:
    (directory := Path(os.environ["XDG_CONFIG_HOME"], "sfw-sandbox/profiles")).mkdir(parents=True)
    (directory / "a.toml").write_text(filled("version = 2\nhide = [", '"a",', size - 1) + "]")
    return ["run", "--profile=a", "true"]


def source(size: int) -> list[str]:
    Path("a.py").write_text(filled("", "# a comment\n", size))
    return ["code", "a.py"]


def batched(job: dict[str, object]) -> list[str]:
    """A job that is refused gets an answer like any other, so that is what is checked."""
    Path("jobs").write_text(json.dumps(job))
    script = """import json, subprocess, sys
answer = json.loads(subprocess.run(sys.argv[1:], stdout=-1).stdout)
sys.exit(answer["message"] or "".join(answer["hints"]) or None)"""
    return ["-c", script, SFW, "batch", "-j1", "jobs"]


def job_files(size: int) -> list[str]:
    return batched({"argv": ["true"], "files": {"a": "x" * size}})


def fetched_files(size: int) -> list[str]:
    script = f"mkdir /tmp/d; cd /tmp/d; seq {size - 1} | xargs touch"
    return batched({"argv": ["sh", "-c", script], "fetch": ["/tmp/d"]})


def token(size: int) -> list[str]:
    os.environ["KEY"] = "k" * size
    return ["run", "--secret=KEY@example.com", "true"]


def hidden_files(size: int) -> list[str]:
    for n in range(size):
        Path(f".env.{n}").write_text("KEY=made-up\n")
    return RUN


def changed_levels(size: int) -> list[str]:
    call(SFW, "run", "-q", "--cow", "mkdir", "-p", "/".join("d" * size), check=False)
    return ["apply"]


def branches(size: int) -> list[str]:
    call("git", "init", "-q")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    call("git", *identity, "commit", "-qm.", "--allow-empty")
    script = f"seq -f 'create refs/heads/b%g HEAD' {size} | git update-ref --stdin"
    call(SFW, "run", "-q", "--cow", "--", "sh", "-c", script)
    return ["apply"]


def mcp_read(size: int) -> list[str]:
    Path("text").write_text(filled("", "a\n", size))
    return over_mcp('[("read_file", dict(path="text", offset=1_000_000))]')[0]


def imported(*layers: bytes, **settings: object) -> list[str]:
    return ["image", "import", str(images.busybox_layout(Path("../oci"), *layers, **settings)), "a"]


def image_layers(size: int) -> list[str]:
    return imported(*(images.layer(images.file(str(n))) for n in range(size - 1)))


def image_levels(size: int) -> list[str]:
    return imported(images.layer(*(images.file("d/" * (size - 1) + str(n)) for n in range(2000))))


def image_links(size: int) -> list[str]:
    links = [images.symlink(f"l{n}", f"l{n + 1}") for n in range(size)]
    files = [images.file(f"l0/{n}") for n in range(2000)]
    return imported(images.layer(images.directory(f"l{size}"), *links, *files))


def image_settings(size: int) -> list[str]:
    return imported(Labels={f"{n:07}": "" for n in range((size - KIB) // 15)})


def tar_header(size: int) -> list[str]:
    fields = {f"a{n:07}": "b" for n in range((size - KIB) // 14)}
    return imported(images.layer(images.file("a", pax_headers=fields)))


def built(dockerfile: str) -> list[str]:
    call(SFW, *imported())
    Path("Dockerfile").write_text(dockerfile)
    return ["image", "build", "-q", "-t", "b", "."]


def dockerfile(size: int) -> list[str]:
    return built(filled("FROM a\n", "LABEL " + "a=b \\\n" * 1000 + "c=d\n", size))


def instructions(size: int) -> list[str]:
    return built("FROM a\n" + "".join(f"ENV A{n}=$A{n - 1}b\n" for n in range(size - 1)))


def ignore_patterns(size: int) -> list[str]:
    for n in range(2000):
        Path(f"file{n}").touch()
    Path(".dockerignore").write_text("".join(f"**/*a*{n}*b\n" for n in range(size)))
    return built("FROM a\nCOPY . /app\n")


def build_variables(size: int) -> list[str]:
    return built("FROM a\nENV " + " ".join(f"A{n}=b" for n in range(size - 16)))


def expansion(size: int) -> list[str]:
    return built(f"FROM a\nARG A={'a' * KIB}\nLABEL b={'$A' * (size // KIB - 1)}\n")


BOUNDS = {
    **{env_file: 4 * MIB, profile: 64 * KIB, source: 16 * MIB, job_files: 100 * MIB},
    **{fetched_files: 10_000, token: 16 * KIB, hidden_files: 500, changed_levels: 200},
    **{branches: 200, mcp_read: 64 * MIB, image_layers: 256, image_levels: 256, image_links: 40},
    **{image_settings: 4 * MIB, tar_header: MIB, dockerfile: MIB, instructions: 1000},
    **{ignore_patterns: 2000, build_variables: 4096, expansion: MIB},
}

if __name__ == "__main__":
    wrong = []
    for case, bound in BOUNDS.items():
        for size in (bound, bound * 2) if case.__name__ in sys.argv or not sys.argv[1:] else ():
            with scratch_project():
                done = watched(case(size), most_seconds=60)
                os.chdir("/")
            said = done.stderr.strip().rpartition("\n")[2][:110]
            cost = f"{done.seconds:6.1f} s{done.peak_mib:5.0f} MiB"
            print(f"{case.__name__:<16}{size:>11,}{cost} {said}", flush=True)
            is_ours = "Traceback" not in done.stderr and "internal error" not in done.stderr
            if not (is_ours and (done.exit_code > 0 if size > bound else done.exit_code == 0)):
                wrong.append((case.__name__, size, done.exit_code))
    assert not wrong, wrong
