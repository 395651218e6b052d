"""Time sfw-sandbox beside runsc and bubblewrap. Usage: python benchmarks/run.py [SECTION]..."""

import http.server
import itertools
import json
import os
import shlex
import shutil
import ssl
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from common import DO, RUNSC, SFW, call, command, medians, scratch_project, show, timed

import sfw_sandbox as sfw

PYTHON = "/usr/bin/python3"
GIB = 1 << 30


def startup(project: Path) -> None:
    """Running `true`."""
    timeouts = itertools.count(1000)

    def settled(measure: Callable[[], float]) -> Callable[[], float]:
        """Leave time for the next sandbox to boot, so that this disturbs no other case."""
        return lambda: (measure(), time.sleep(0.4))[0]

    def with_new_options(*flags: str) -> Callable[[], float]:
        return timed(lambda: call(SFW, "run", *flags, "-t", next(timeouts), "--", "true"))

    with sfw.Pool(size=1) as pool, sfw.Sandbox() as box:
        # runsc's own way into the very same sandbox.
        sandbox_id = box.run(["printenv", "SFW_SANDBOX_ID"], text=True).stdout.strip()
        exec_ = [*RUNSC, f"--root={project.parent}/state/live/{sandbox_id}", "exec", sandbox_id]
        cases = {
            "runsc do true": command(*DO, "true"),
            "run -- true": command(SFW, "run", "--", "true"),
            "run -- true, options not seen before": with_new_options(),
            "run --warm -- true": settled(command(SFW, "run", "--warm", "--", "true")),
            "run --warm -- true, options not seen before": settled(with_new_options("--warm")),
            "a job on a ready Pool": settled(timed(lambda: pool.run(["true"], check=True))),
            'Sandbox.run(["true"])': timed(lambda: box.run(["true"], check=True)),
            "runsc exec": command(*exec_, "/bin/true"),
        }
        if shutil.which("bwrap"):
            cases["bubblewrap"] = command("bwrap", "--ro-bind", "/", "/", "--unshare-all", "true")
        show(medians(cases, 41))


def output(project: Path) -> None:
    """1 GiB through stdout into a pipe."""
    for name, writer, rounds in (
        ("8 KiB writes", f"head -c {GIB} /dev/zero", 5),
        ("1 MiB writes", "dd if=/dev/zero bs=1M count=1024 status=none", 15),
    ):
        cases = {
            f"{name}: {label}": command(
                "sh", "-c", f"{shlex.join(wrapper)} {writer} | cat >/dev/null"
            )
            for label, wrapper in (("runsc do", DO), ("run", [SFW, "run", "--"]))
        }
        show(medians(cases, rounds))
    with subprocess.Popen(
        [SFW, "run", "--", "sh", "-c", f"{writer}; sleep 1"], stdout=subprocess.PIPE
    ) as run:
        for _ in range(1024):
            run.stdout.read(1 << 20)
        status = Path(f"/proc/{run.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        print(f"  the launcher's peak memory: {peak:.0f} MiB")


def watchdog(project: Path) -> None:
    """How far memory goes over `-m 256`, and what watching costs."""
    fillers = {
        "four processes": "import os; os.fork(); os.fork(); a = b'x' * (120 << 20)",
        "tmpfs": "f = open('/tmp/a', 'wb'); [f.write(bytes(1 << 20)) for _ in range(999)]",
        "one fallocate of 1 GiB": "import os; os.posix_fallocate(os.memfd_create('a'), 0, 1 << 30)",
    }
    config = sfw.Config(limits=sfw.Limits(total_memory_mib=256))
    for name, code in fillers.items():
        argv = [PYTHON, "-c", code + "\nimport time; time.sleep(1)"]
        over = [sfw.run(argv, config).peak_memory_mib - 256 for _ in range(15)]
        typical = statistics.median(over)
        print(f"  overshoot, {name}: median {typical:.0f} MiB, most {max(over):.0f} MiB")
    for flags in ([], ["-m", "64"]):
        with subprocess.Popen(
            [SFW, "run", *flags, "--", "sleep", "12"], stdin=subprocess.DEVNULL
        ) as run:
            time.sleep(1)
            launcher = psutil.Process(run.pid)
            launcher.cpu_percent()
            time.sleep(10)
            share = launcher.cpu_percent()
            print(f"  the launcher's share of a core, {flags or 'defaults'}: {share:.1f}%")


def records(project: Path) -> None:
    """`ps` with few records and with many."""
    run = sfw.start(["true"])
    run.wait()
    template = Path(os.environ["SFW_SANDBOX_STATE_DIR"], "runs", run.id, "record.json").read_text()
    cases = {}
    for count in (10, 1000):
        state = project.parent / f"records-{count}"
        for n in range(count):
            (state / f"runs/r{n}").mkdir(parents=True)
            (state / f"runs/r{n}/record.json").write_text(template.replace(run.id, f"r{n}"))
        env = os.environ | {"SFW_SANDBOX_STATE_DIR": str(state)}
        cases[f"ps, {count} records"] = command(SFW, "ps", env=env)
    show(medians(cases, 11))


def batch(project: Path) -> None:
    """Time a job of `python3 -c pass`, with all cores busy. Throughput is the inverse."""
    argv, cores = [PYTHON, "-c", "pass"], len(os.sched_getaffinity(0))

    def in_parallel() -> None:
        with ThreadPoolExecutor(cores) as threads:
            list(threads.map(lambda _: call(*DO, *argv), range(80)))

    def batched(count: int, *flags: str) -> float:
        (project / "jobs").write_text((json.dumps({"argv": argv}) + "\n") * count)
        began = time.perf_counter()
        assert call(SFW, "batch", *flags, "jobs").count('"exit_code": 0') == count
        return (time.perf_counter() - began) / count

    cases = {
        "runsc do in parallel": lambda: timed(in_parallel)() / 80,
        "batch": lambda: batched(80),
        "batch --reuse 100": lambda: batched(200, "--reuse", "100"),
    }
    show(medians(cases, 5))


class Noise(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % GIB)
        block = os.urandom(1 << 20)
        for _ in range(1024):
            self.wfile.write(block)


def proxy(project: Path) -> None:
    """Downloading 1 GiB from a server on loopback, as timed by curl."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Noise) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}"
        curl = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{time_total}", f"http://{place}/"]
        cases = {
            "--network host": lambda: float(call(SFW, "run", "--network", "host", "--", *curl)),
            "--allow-net": lambda: float(call(SFW, "run", "--allow-net", place, "--", *curl)),
        }
        show(medians(cases, 5))
        server.shutdown()


def secret(project: Path) -> None:
    """Downloading 1 GiB over TLS from a server on loopback, as timed by curl."""
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout ../key -out ../pem"
    )
    call(*make.split(), "-addext", "subjectAltName=DNS:localhost", stderr=subprocess.DEVNULL)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("../pem", "../key")
    trust = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE"), str(project.parent / "pem"))
    env = os.environ | trust | {"KEY": "made-up-value"}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Noise) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"localhost:{server.server_port}"
        curl = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{time_total}", f"https://{place}/"]

        def download(*flags: str):
            return lambda: float(call(SFW, "run", *flags, "--", *curl, env=env))

        allowed, with_secret = ["--allow-net", place], ["--secret", f"KEY@{place}"]
        show(medians({"--allow-net": download(*allowed), "--secret": download(*with_secret)}, 3))
        server.shutdown()
    starts = {flags[0]: [SFW, "run", *flags, "--", "true"] for flags in (allowed, with_secret)}
    show(medians({f"true, with {k}": command(*v, env=env) for k, v in starts.items()}, 9))


def cow(project: Path) -> None:
    """`run --cow -- true` in a small project and a large one."""
    cases = {}
    for count in (100, 100_000):
        root = project / f"files-{count}"
        for n in range(count):
            if n % 100 == 0:
                (root / str(n // 100)).mkdir(parents=True)
            (root / str(n // 100) / str(n)).touch()
        cases[f"{count} files"] = command(SFW, "run", "--cow", "--", "true", cwd=root)
    os.sync()
    show(medians(cases, 11))


SECTIONS = {s.__name__: s for s in (startup, output, watchdog, records, batch, proxy, secret, cow)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or SECTIONS:
        print(f"{chosen}: {SECTIONS[chosen].__doc__}", flush=True)
        with scratch_project() as folder:
            SECTIONS[chosen](folder)
