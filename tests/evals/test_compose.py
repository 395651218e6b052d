"""What a compose file is taken to mean."""

import json

import pytest

from sfw_sandbox import Mount, SandboxError
from sfw_sandbox._evals.compose import Compose
from sfw_sandbox._evals.health import Health
from sfw_sandbox._evals.recipe import Build, only_public

SAMPLE = """\
x-shared: &shared
  init: true
  user: app
  working_dir: /old
services:
  default:
    <<: *shared
    working_dir: /app
    build: {context: image, dockerfile: Other, args: [V=1], target: last}
    command: sh -c 'echo "café"'
    env_file: [more.env, {path: absent.env, required: false}]
    environment: {COUNTRY: NO, VERSION: 1.10, MODE: 022, PASSED:, UNSET:, B: $BESIDE}
    healthcheck: {test: [CMD, "true"], interval: 1m30s, retries: 2}
    volumes: ["./data:/data:ro", "named:/db", /anonymous]
    deploy: {resources: {limits: {memory: 1.5gb, cpus: 2, pids: 50}}}
    ulimits: {nofile: {soft: 100, hard: 200}, stack: -1}
    privileged: false
    cap_add: [CHOWN]
"""


def read(text, **variables):
    return Compose(text, "compose.yaml", "/task", variables).recipe()


def service(top=None, **keys):
    return json.dumps({"services": {"default": {"image": "base", **keys}}, **(top or {})})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_whole_service_however_it_is_saved(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("PASSED", "mine")
    files = {"compose.yaml": SAMPLE, ".env": "BESIDE=b\nKEY=made-up\n", "more.env": "A=é\nB=0\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline=newline)
    recipe = Compose.at(str(tmp_path / "compose.yaml"), {}).recipe()
    assert (recipe.user, recipe.workdir) == ("app", "/app")
    context = f"{tmp_path}/image"
    assert recipe.build == Build(context, f"{context}/Other", (("V", "1"),), "last")
    assert recipe.command == ["sh", "-c", 'echo "café"']
    typed = {"COUNTRY": "NO", "VERSION": "1.10", "MODE": "022"}
    assert recipe.env == {"A": "é", "B": "b", "PASSED": "mine", **typed}
    assert recipe.health == Health(["true"], 90, 30, 0, 2)
    assert recipe.mounts == [Mount(f"{tmp_path}/data", "/data")]
    assert recipe.directories == ["/db", "/anonymous"]
    limits = recipe.config("image").limits
    assert (limits.total_memory_mib, limits.max_processes) == (1536 + 128, 50)
    assert (limits.max_open_files, limits.stack_mib, limits.timeout) == (100, None, None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$A-${A}x$MISSING", "a-ax"),
        ("$$A {b} $1 $ 5$", "$A {b} $1 $ 5$"),
        ("${EMPTY:-d}|${EMPTY-d}|${MISSING-d}", "d||d"),
        ("${A:+y}|${EMPTY:+y}|${EMPTY+y}|${MISSING+y}", "y||y|"),
        ("${MISSING:-${EMPTY:-$A}}!", "a!"),
        ("${A:-${MISSING:?not reached}}", "a"),
        ("$ODD", "x: $A\n  privileged: true"),
    ],
)
def test_variables(text, value):
    variables = {"A": "a", "EMPTY": "", "ODD": "x: $A\n  privileged: true"}
    assert read(service(environment={"V": text}), **variables).env == {"V": value}


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (service(), ["*", "mirror.example.com"]),
        (service(network_mode="none"), []),
        (service({"networks": {"default": {"internal": True}}}), []),
        (service({"networks": {"a": {"internal": True}}}, networks=["a"]), []),
        (service({"x-sfw": {"allow_net": ["example.com"]}}), ["example.com"]),
    ],
)
def test_the_network(monkeypatch, text, hosts):
    monkeypatch.setenv("SFW_SANDBOX_EVAL_MIRRORS", "mirror.example.com")
    assert list(read(text).config("base").allow_net) == hosts


def test_writing_to_the_host_must_be_allowed():
    with pytest.raises(SandboxError, match="add :ro"):
        read(service(volumes=["./out:/out"]))
    allowed = {"x-inspect_docker_sandbox": {"unsafe_allow_writable_host_mounts": True}}
    assert read(service(allowed, volumes=["./out:/out"])).mounts == [
        Mount("/task/out", "/out", True)
    ]


@pytest.fixture
def task(tmp_path):
    for place in (tmp_path / "task/own", tmp_path / "task-mine"):
        place.mkdir(parents=True)
        (place / "file").write_text("A=1\n")
    links = {"in": "own", "out": "../task-mine", "loop": "loop", "looped": "loop/../out"}
    for name, target in links.items():
        (tmp_path / "task" / name).symlink_to(target)
    return tmp_path / "task"


def strangers(task, text, **variables):
    return Compose(text, "compose.yaml", str(task), variables, str(task)).recipe()


@pytest.mark.parametrize(
    "text",
    [
        service(volumes=["./$AT:/data:ro"]),
        service(env_file="$AT/file"),
        service(build="$AT"),
        service(build={"dockerfile": "$AT/file"}),
        service({"x-sfw": {"show": ["$AT"]}}),
    ],
)
def test_a_strangers_paths_stay_in_the_task(task, text):
    for place in ("../task-mine", "out", "looped"):
        with pytest.raises(SandboxError, match="leads out of the task"):
            strangers(task, text, AT=place)
    assert strangers(task, text, AT="in")
    assert Compose(text, "compose.yaml", str(task), {"AT": "out"}).recipe()


@pytest.mark.parametrize("name", [".env", "compose.yaml"])
def test_a_strangers_own_files_are_no_links_to_the_hosts(task, name):
    (task / ".env").write_text("A=1\n")
    (task / "compose.yaml").write_text(service())
    (task / name).symlink_to((task / name).rename(task.parent / name))
    assert Compose.at(str(task / "compose.yaml"), {})
    with pytest.raises(SandboxError, match="leads out of the task"):
        Compose.at(str(task / "compose.yaml"), {}, str(task))


def test_a_stranger_cannot_allow_itself_to_write(task):
    allowed = {"x-inspect_docker_sandbox": {"unsafe_allow_writable_host_mounts": True}}
    text = service(allowed, volumes=["./own:/own"])
    assert read(text).mounts[0].writable
    with pytest.raises(SandboxError, match="add :ro"):
        strangers(task, text)


def test_a_stranger_gets_only_the_variables_that_it_is_given(task, monkeypatch):
    monkeypatch.setenv("KEY", "made-up")
    (task / ".env").write_text("BESIDE=${KEY}\n")
    (task / "more.env").write_text("A=${KEY}\n")
    text = service(env_file="more.env", environment=["B=$BESIDE", "C=$KEY", "KEY"])
    assert strangers(task, text).env == dict.fromkeys("ABC", "")
    assert strangers(task, text, KEY="given").env == dict.fromkeys([*"ABC", "KEY"], "given")


def test_a_file_of_variables_cannot_fill_the_memory(task):
    (task / ".env").write_text("A=x\n" + "A=${A}${A}\n" * 3)
    assert strangers(task, service(user="$A")).user == "x" * 8
    (task / ".env").write_text("A=x\n" + "A=${A}${A}\n" * 25)
    with pytest.raises(SandboxError, match="expands to over"):
        strangers(task, service())


@pytest.mark.parametrize(
    "host",
    ["localhost", "LocalHost.:81", "[localhost]", "127.0.0.1.", "[::1]:81", "\uff4cocalhost"],
)
def test_a_strangers_allow_list_has_only_public_names_and_mirrors(monkeypatch, host):
    names = ["*", "*:443", "example.com", "*.example.com:8443", "localhost.example.com"]
    with pytest.raises(SandboxError, match="no public name"):
        only_public([*names, host])
    monkeypatch.setenv("SFW_SANDBOX_EVAL_MIRRORS", host)
    assert only_public([*names, host]) == [*names, host]


GPU = {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}}
LAUGHS = "x-0: &a0 [1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
REFUSALS = {
    "several services (a, b)": "services: {a: {}, b: {}}",
    "depends_on needs several services": service(depends_on=["db"]),
    "devices needs a GPU": service(deploy=GPU),
    "nvidia needs a GPU": service(runtime="nvidia"),
    "cap_add: SYS_ADMIN needs more privileges": service(cap_add=["KILL", "SYS_ADMIN"]),
    "devices needs more privileges": service(devices=["/dev/kvm"]),
    "network_mode: host needs more privileges": service(network_mode="host"),
    "engine.sock needs more privileges": service(volumes=["./engine.sock:/engine.sock:ro"]),
    "read_only is not supported": service(read_only=True),
    "ssh is not supported": service(build={"ssh": ["default"]}),
    "platform: linux/s390x": service(platform="linux/s390x"),
    "imgae is not supported": service(imgae="base"),
    "\\x1b[2J is not supported": service(**{"\x1b[2J": 1}),
    "services.default.user is wrong": service(user=["a"]),
    "memory limit is lots": service(mem_limit="lots"),
    "quote that is not closed": service(command="echo '"),
    "needs the variable MISSING (say which)": service(user="${MISSING:?say which}"),
    "no closing brace": service(user="${A:-"),
    "absent.env: No such file": service(env_file="absent.env"),
    "its image is empty": service(image="$MISSING"),
    "no services": "",
    "not valid YAML at line 2": "services:\n\ta: 1",
    "line 2 is repeated": "services: {a: {}}\nservices: {}",
    "the tag !reset": "services: !reset {}",
    "nested over 32 deep": "[" * 100_000,
    "nested over 32": "a: &a [*a]",
    "expands to over": LAUGHS,
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_refusal_names_its_cause(words):
    with pytest.raises(SandboxError) as raised:
        read(REFUSALS[words])
    message = str(raised.value)
    assert message.startswith("cannot use compose.yaml: ") and message.isprintable()
    assert words in message
