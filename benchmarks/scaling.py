"""Time and the launcher's peak memory at a usual size and at ten times that.

Fails if either grows faster than the job. Usage: python benchmarks/scaling.py [CASE]...
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from common import call, over_mcp, scratch_project, watched

# isort: split
import images
from origin import TOKEN, origin

servers = ExitStack()


def output(project: Path, size: int) -> list[list[str]]:
    return [["run", "--", "dd", "if=/dev/zero", "bs=1M", f"count={size}", "status=none"]]


def mounts(project: Path, size: int) -> list[list[str]]:
    for n in range(size):
        (project / str(n)).mkdir()
    return [["run", *(f"--ro={n}:/data/{n}" for n in range(size)), "--", "true"]]


def jobs(project: Path, size: int) -> list[list[str]]:
    (project / "jobs").write_text((json.dumps({"argv": ["seq", "10000"]}) + "\n") * size)
    return [["batch", "--reuse=1000", "jobs"]]


def changed_files(project: Path, size: int) -> list[list[str]]:
    script = f"for n in $(seq {size}); do echo $n >$n; done"
    return [["run", "--cow", "--", "sh", "-c", script], ["diff"], ["apply"]]


def diff(project: Path, size: int) -> list[list[str]]:
    (project / "text").write_text("".join(f"line {n % 120}\n" for n in range(size * 1000)))
    return [["run", "--cow", "--", "sed", "-i", "1~2s/.*/x/", "text"], ["diff"]]


def stacked_files(project: Path, size: int) -> list[list[str]]:
    return [changed_files(project, size)[0], ["run", "--continue", "--", "touch", "a"], ["apply"]]


def cached_files(project: Path, size: int) -> list[list[str]]:
    fill = ["run", "--cache", "--", "sh", "-c", f"cd; seq {size} | xargs touch"]
    return [fill, ["run", "--cache", "--", "true"], ["cache", "list"], ["cache", "rm"]]


def traced_opens(project: Path, size: int) -> list[list[str]]:
    return [["run", "--trace", "--", "sh", "-c", f"seq {size} | xargs cat; true"]]


def fetched_files(project: Path, size: int) -> list[list[str]]:
    files = {f"d/{n}": "x" * 1000 for n in range(size)}
    (project / "jobs").write_text(json.dumps({"argv": ["true"], "files": files, "fetch": ["d"]}))
    return [["batch", "-j1", "jobs"]]


def in_a_sandbox(config: str, script: str) -> list[list[str]]:
    opening = f"import socket, sfw_sandbox as sfw\nwith sfw.Sandbox(sfw.Config({config})) as box:"
    return [["-c", f"{opening}\n {script}"]]


def session_calls(project: Path, size: int) -> list[list[str]]:
    return in_a_sandbox("", f"s = box.session(); [s.run('1').value for _ in range({size})]")


def live_jobs(project: Path, size: int) -> list[list[str]]:
    started = f"[box.start(['sleep', '999']) for _ in range({size})]"
    return in_a_sandbox("", f"[(job.kill(), job.wait()) for job in {started}]")


def connections(project: Path, size: int) -> list[list[str]]:
    server = "['/usr/bin/python3', '-m', 'http.server']"
    script = f"""next(box.start({server}).follow())
 for _ in range({size}):
  with socket.create_connection(("127.0.0.1", box.ports[0]["host_port"])) as client:
   client.send(b"HEAD / HTTP/1.0\\n\\n"); assert client.recv(99)"""
    return in_a_sandbox("publish=['0:8000']", script)


def mcp_calls(project: Path, size: int) -> list[list[str]]:
    return over_mcp(f'[("write_file", dict(path=str(n), content="")) for n in range({size})]')


def mcp_edit(project: Path, size: int) -> list[list[str]]:
    (project / "text").write_text("".join(f"line {n}\n" for n in range(size)))
    return over_mcp(
        '[("edit_file", dict(path="text", old="line 7\\n", new="")), ("show_changes", {})]'
    )


def secrets(project: Path, size: int) -> list[list[str]]:
    for n in range(size):
        (project / str(n)).mkdir()
        (project / str(n) / ".env").write_text("KEY=made-up\n")
    return [["run", "--cow", "--", "sh", "-c", '[ -z "$(cat */.env)" ]']]


def token_requests(project: Path, size: int) -> list[list[str]]:
    api = servers.enter_context(origin(project.parent))
    os.environ.update(KEY=TOKEN, SSL_CERT_FILE=str(api.certificate))
    curl = f'curl -fsS -H "Authorization: Bearer $KEY" {api.url}/hello#[1-{size}]'
    return [["run", f"--secret=KEY@{api.place}", "--", "sh", "-c", curl]]


def shell_jobs(project: Path, size: int) -> list[list[str]]:
    return [
        *(["shell", "--", "touch", str(n)] for n in range(size)),
        ["shell", "--stop"],
        ["apply"],
    ]


def merged_files(project: Path, size: int) -> list[list[str]]:
    for n in range(size):
        (project / str(n)).write_text("a\nb\nc\nd\ne\n")
    on_the_host = ["-c", "import os; os.system('sed -i s/e/host/ *')"]
    return [["run", "--cow", "--", "sh", "-c", "sed -i s/a/inside/ *"], on_the_host, ["apply"]]


def git_commits(project: Path, size: int) -> list[list[str]]:
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m"
    call("sh", "-c", f"git init -q; {commit} first")
    script = f"for n in $(seq {size}); do echo $n >$n; git add $n; {commit} $n; done"
    return [["run", "--cow", "--", "sh", "-ec", script], ["apply"]]


def imported(project: Path, *layers: bytes) -> list[str]:
    return ["image", "import", str(images.busybox_layout(project.with_name("oci"), *layers)), "a"]


def image_files(project: Path, size: int) -> list[list[str]]:
    layer = images.layer(*(images.file(f"d{n // 100}/{n}", str(n), uid=n % 2) for n in range(size)))
    return [imported(project, layer), ["run", "--image=a", "true"], ["image", "rm", "a"]]


def image_layers(project: Path, size: int) -> list[list[str]]:
    layers = (images.layer(*(images.file(f"{k}/{n}") for n in range(50))) for k in range(size))
    return [imported(project, *layers), ["run", "--image=a", "true"]]


def build_steps(project: Path, size: int) -> list[list[str]]:
    (project / "Dockerfile").write_text("FROM a\n" + "RUN date +%N >>/log\n" * size)
    return [imported(project), ["image", "build", "-t", "b", "."]]


def copied_files(project: Path, size: int) -> list[list[str]]:
    for n in range(size):
        (project / str(n)).write_text(str(n))
    (project / "Dockerfile").write_text("FROM a\nCOPY . /app\n")
    return [imported(project), *[["image", "build", "-t", "b", "."]] * 2]


def committed(project: Path, size: int) -> list[list[str]]:
    fill = ["exec", "box", "sh", "-c", f"cd /var; for n in $(seq {size}); do echo $n >$n; done"]
    create = ["create", "--id=box", "--image=a"]
    return [imported(project), create, fill, ["commit", "box", "b"], ["rm", "--force", "box"]]


def measure(commands: list[list[str]]) -> tuple[float, float]:
    outcomes = [watched(words) for words in commands]
    assert not (failed := [each for each in outcomes if each.exit_code]), failed
    return sum(each.seconds for each in outcomes), max(each.peak_mib for each in outcomes)


if __name__ == "__main__":
    cases = {output: 500, mounts: 20, jobs: 200, changed_files: 2000, diff: 100}
    cases |= {stacked_files: 2000, cached_files: 2000, traced_opens: 5000, fetched_files: 900}
    cases |= {session_calls: 500, live_jobs: 5, connections: 200, mcp_calls: 30, mcp_edit: 100_000}
    cases |= {secrets: 40, token_requests: 200, shell_jobs: 10, merged_files: 200, git_commits: 10}
    cases |= {image_files: 5000, image_layers: 20, build_steps: 4, copied_files: 2000}
    cases |= {committed: 2000}
    for case, usual in cases.items():
        if sys.argv[1:] and case.__name__ not in sys.argv:
            continue
        figures = []
        for size in (usual, usual * 10):
            with scratch_project() as folder, servers:
                figures.append(measure(case(folder, size)))
                os.chdir("/")
        (seconds, peak), (more_seconds, more_peak) = figures
        print(
            f"{case.__name__:<14}{usual:>5} -> {usual * 10:<6}"
            f"{seconds:6.2f} -> {more_seconds:5.2f} s{peak:6.0f} -> {more_peak:.0f} MiB",
            flush=True,
        )
        assert more_seconds < 12 * seconds and more_peak < 10 * peak
