import dataclasses
import datetime
import pickle

import pytest

from sfw_sandbox import Config, Limits, SandboxError
from sfw_sandbox._policy import host, limits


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


def test_limits_act_like_a_frozen_dataclass():
    chosen = Limits(timeout=datetime.timedelta(minutes=1), max_output="2k")
    assert dataclasses.asdict(chosen)["max_output"] == 2048
    assert dataclasses.replace(chosen, timeout=1) == chosen.replace(timeout="1s")
    assert pickle.loads(pickle.dumps(Config(limits=chosen))).limits == chosen
    with pytest.raises(AttributeError):
        chosen.timeout = 5
    with pytest.raises(TypeError, match="timeuot"):
        Limits(timeuot=1)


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
