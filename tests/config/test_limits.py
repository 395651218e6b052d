import copy
import datetime
import pickle

import pytest

from sfw_sandbox import Config, Limits, Mount, SandboxError, run_code
from sfw_sandbox._config import limits
from sfw_sandbox._sys import host


def test_defaults():
    default = Limits()
    assert (default.timeout, default.tmp_mib, default.max_processes) == (1200, 2048, 1024)
    assert default.memory_mib == default.total_memory_mib == host.memory_mib() * 3 // 4
    assert default.cpu_time is None


def test_a_flag_beats_a_variable_which_beats_the_default():
    environ = {
        "SFW_SANDBOX_TIMEOUT": " 1m ",
        "SFW_SANDBOX_TMP_MIB": "1g",
        "SFW_SANDBOX_CPU_TIME": "",
    }
    chosen = limits.from_flags({"timeout": "5"}, environ)
    assert (chosen.timeout, chosen.tmp_mib, chosen.cpu_time) == (5, 1024, None)
    assert Limits.from_env(environ).timeout == 60


def test_a_variable_needs_a_unit():
    with pytest.raises(SandboxError, match=r"SFW_SANDBOX_TIMEOUT '30'.*write 30s or 30m"):
        Limits.from_env({"SFW_SANDBOX_TIMEOUT": "30"})


@pytest.mark.parametrize("name", Limits._fields)
@pytest.mark.parametrize("value", [0, -1, "0", "-5", "junk", "", 10**30, float("nan"), True, []])
def test_a_bad_value_never_becomes_the_default(name, value):
    with pytest.raises(SandboxError, match=name):
        Limits(**{name: value})


def test_none_lifts_every_limit_but_tmp():
    assert Limits(timeout="none", memory_mib=None).timeout is None
    with pytest.raises(SandboxError, match="cannot be lifted"):
        Limits(tmp_mib="none")


def test_limits_are_frozen_values():
    chosen = Limits(timeout=datetime.timedelta(minutes=1), max_output="2k")
    assert chosen.max_output == 2048
    assert chosen.replace(timeout=1) == Limits(timeout="1s", max_output=2048)
    assert pickle.loads(pickle.dumps(Config(limits=chosen))).limits == chosen
    with pytest.raises(AttributeError):
        chosen.timeout = 5
    with pytest.raises(TypeError, match="timeuot"):
        Limits(timeuot=1)


COPIES = [
    copy.copy,
    copy.deepcopy,
    lambda value: value.replace(),
    lambda value: pickle.loads(pickle.dumps(value)),
]


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_keeps_what_was_and_was_not_chosen(project, duplicate):
    def in_force(chosen):
        found = run_code("", duplicate(Config(limits=duplicate(chosen)))).limits
        return found.timeout, found.total_memory_mib, found.max_output

    spelled_out = Limits(timeout=1200, total_memory_mib=600, max_output=None)
    assert in_force(Limits(cpu_time=5)) == (30, 512, 1 << 20)
    assert in_force(spelled_out) == (1200, 600, None)
    for value in (Limits(), spelled_out, Config(), Config(stop_signal="TERM")):
        assert duplicate(value) == value


def test_limits_that_would_behave_differently_are_not_equal():
    assert Limits(timeout=1200) != Limits() != Limits(max_output=None)
    assert Limits(tmp_mib=2048) == Limits()
    assert Limits().replace(timeout=1200) == Limits(timeout=1200)


@pytest.mark.parametrize(
    "fields",
    [{"cow": "false"}, {"toolchains": 0}, {"cwd": 0}, {"cwd": "/"}, {"hide": ".env"}]
    + [{"mounts": {"a": "/b"}}, {"mounts": [5]}, {"stop_signal": True}, {"network": None}],
)
def test_a_wrong_type_is_an_error(fields):
    with pytest.raises(SandboxError):
        Config(**fields)


@pytest.mark.parametrize("arguments", [(None,), (".", 5), (".", None, "false")])
def test_a_wrong_type_in_a_mount_is_an_error(arguments):
    with pytest.raises(SandboxError):
        Mount(*arguments)


def test_a_config_never_shows_a_value():
    assert "hunter2" not in repr(Config(env={"TOKEN": "hunter2"}))


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/a/memory.limit_in_bytes")],
)
def test_host_memory_follows_an_ancestor_cgroup(tmp_path, membership, file):
    for name, text in {"proc/self/cgroup": membership, f"sys/fs/cgroup/{file}": 200 << 20}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host.memory_mib(str(tmp_path)) == 200
