"""The keys of a compose file: those that we follow, those that we pass over, and the rest."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

_PRIVILEGES = "needs more privileges than a sandbox has"
_NEEDS = {
    **dict.fromkeys(("gpus", "generic_resources"), "needs a GPU"),
    **dict.fromkeys(("depends_on", "links", "volumes_from", "include"), "needs several services"),
    **dict.fromkeys(("privileged", "devices", "device_cgroup_rules", "sysctls"), _PRIVILEGES),
    **dict.fromkeys(("pid", "ipc", "uts", "userns_mode", "cgroup", "use_api_socket"), _PRIVILEGES),
    **dict.fromkeys(("security_opt", "cap_add"), _PRIVILEGES),
}
# Root in an image has these already.
_HELD = {"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP"}
_HELD |= {"NET_BIND_SERVICE", "SYS_CHROOT", "AUDIT_WRITE"}

Words = str | list[str]
Variables = list[str] | dict[str, str | None]


class Refusal(Exception):
    """Not a ValueError, which pydantic would take as a reason to try a union's next member."""

    def __init__(self, what: str, why: str = "is not supported") -> None:
        super().__init__(f"{what} {why}; remove it, or run this task with another provider")

    @classmethod
    def of_privilege(cls, what: str) -> Refusal:
        return cls(what, _PRIVILEGES)


class Section(BaseModel):
    """A key that is neither a field nor in `passed_over` is refused, unless it asks for nothing."""

    model_config = ConfigDict(extra="ignore")
    passed_over: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _without_others(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            is_known = key in cls.model_fields or key in cls.passed_over.split()
            if not (is_known or key.startswith("x-")) and (asked := _asked_by(key, value)):
                raise Refusal(asked, _NEEDS.get(key, "is not supported"))
        return {key.replace("-", "_"): value for key, value in given.items() if value is not None}


def _asked_by(key: str, value: Any) -> str | None:
    if key == "cap_add" and isinstance(value, list):
        more = [name for name in map(str, value) if name.upper().removeprefix("CAP_") not in _HELD]
        return f"cap_add: {', '.join(more)}" if more else None
    if key == "security_opt" and "no-new-privileges" in str(value):
        raise Refusal("security_opt: no-new-privileges")
    is_idle = not value or str(value).lower() in ("false", "no", "off", "private")
    return None if is_idle else key


class BuildSection(Section):
    passed_over = "cache_from cache_to labels tags shm_size"
    context: str = "."
    dockerfile: str | None = None
    args: Variables = []
    target: str | None = None
    no_cache: bool = False
    pull: bool = False
    network: Literal["default", "none"] = "default"


class Healthcheck(Section):
    passed_over = "start_interval"
    test: Words = []
    interval: str = "30s"
    timeout: str = "30s"
    start_period: str = "0s"
    retries: int = 3
    disable: bool = False


class Volume(Section):
    passed_over = "consistency bind tmpfs"
    type: Literal["bind", "volume", "tmpfs"]
    source: str = ""
    target: str
    read_only: bool = False


class EnvFile(Section):
    path: str
    required: bool = True


class Ceilings(Section):
    passed_over = "cpus"
    memory: str | None = None
    pids: int | None = None


class Reservations(Section):
    passed_over = "cpus memory"
    devices: list[Any] = []


class Resources(Section):
    limits: Ceilings = Ceilings()
    reservations: Reservations = Reservations()


class Deploy(Section):
    passed_over = "labels restart_policy"
    resources: Resources = Resources()
    replicas: int = 1


class Ulimit(Section):
    passed_over = "hard"
    soft: int


class Ulimits(Section):
    passed_over = "core memlock"
    nofile: int | Ulimit | None = None
    nproc: int | Ulimit | None = None
    stack: int | Ulimit | None = None


class Service(Section):
    passed_over = (
        "init restart stop_grace_period stop_signal container_name hostname labels logging expose "
        "ports cpus cpu_count cpu_shares cpuset mem_reservation memswap_limit shm_size"
    )
    image: str | None = None
    build: str | BuildSection | None = None
    pull_policy: Literal["always", "never", "missing", "if_not_present", "build"] = "missing"
    platform: str | None = None
    runtime: str = "runc"
    entrypoint: Words | None = None
    command: Words | None = None
    tty: bool = False
    stdin_open: bool = False
    healthcheck: Healthcheck = Healthcheck()
    working_dir: str | None = None
    user: str | None = None
    environment: Variables = []
    env_file: str | list[str | EnvFile] = []
    volumes: list[str | Volume] = []
    tmpfs: Words = []
    network_mode: str = "bridge"
    networks: list[str] | dict[str, Any] = []
    mem_limit: str | None = None
    pids_limit: int | None = None
    ulimits: Ulimits = Ulimits()
    deploy: Deploy = Deploy()


class Network(Section):
    passed_over = "name labels ipam attachable enable_ipv6"
    driver: Literal["bridge"] = "bridge"
    internal: bool = False


class NamedVolume(Section):
    passed_over = "name labels"
    driver: Literal["local"] = "local"


class Own(Section):
    """What only we read, under `x-sfw`."""

    allow_net: list[str] | None = None
    show: list[str] = []
    toolchains: bool = False


class InspectsOwn(BaseModel):
    unsafe_allow_writable_host_mounts: bool = False


class ComposeFile(Section):
    passed_over = "version name"
    services: dict[str, Service]
    networks: dict[str, Network | None] = {}
    volumes: dict[str, NamedVolume | None] = {}
    x_sfw: Own = Own()
    x_inspect_docker_sandbox: InspectsOwn = InspectsOwn()


def checked(document: Any) -> ComposeFile:
    """Raises `Refusal` or ValueError."""
    services = document.get("services") if isinstance(document, dict) else None
    if not isinstance(services, dict) or not services:
        raise ValueError("it has no services; give it one")
    if len(services) > 1:
        raise ValueError(
            f"it needs several services ({', '.join(services)}), and a sandbox runs only one; "
            "run this task with another provider"
        )
    try:
        filled = {name: service or {} for name, service in services.items()}
        return ComposeFile.model_validate(document | {"services": filled})
    except ValidationError as error:
        worst = max(error.errors(), key=lambda each: len(each["loc"]))
        keys = [key for key in map(str, worst["loc"]) if "[" not in key and key != "str"]
        raise ValueError(f"{'.'.join(keys)} is wrong ({worst['msg']}); correct it") from None
