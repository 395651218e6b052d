"""What a sandbox needs in order to use the network that it was given."""

from collections.abc import Callable, Mapping, Sequence

from .._config.caller import Caller
from .._config.config import Config, secrets_of
from .._config.errors import SandboxError
from .._fs import ecosystems
from .._fs.view import View
from .._runsc.plan import NetworkSpec, Plan, Swap, Vault
from .._wire import layout
from . import netrules, ports
from .trust import Trust


class Network:
    """`variables` has those that the user asked for. `is_adjustable` makes room for `allow`."""

    def __init__(
        self,
        config: Config,
        caller: Caller,
        view: View,
        variables: Mapping[str, str],
        *,
        is_adjustable: bool,
    ) -> None:
        self._is_open = config.network == "host"
        self._swaps: list[Swap] = []
        self._values: dict[str, Sequence[str]] = {}
        if config.secrets or config.index_credentials:
            self._read_secrets(config, {**caller.environ, **variables})
        hosts = [place for swap in self._swaps for place in swap.places]
        self._texts = list(dict.fromkeys([*config.allow_net, *hosts]))
        self._rules = rules = [netrules.parse_rule(text) for text in self._texts]
        self._forward, self._publish = ports.parse_all(config.forward, config.publish)
        self._is_adjustable = is_adjustable and not self._is_open
        has_proxy = bool(rules) or self._is_adjustable
        if config.index_credentials and not has_proxy:
            raise SandboxError("--index-credentials is for allowed hosts; add --allow-net HOST")
        self.spec = NetworkSpec(
            config.network,
            has_proxy,
            netrules.name_patterns(rules),
            [link[0] for link in self._forward],
            bool(self._publish),
            netrules.loopback_ports(rules),
            self._is_adjustable,
        )
        self._upstream = self._upstream_settings(caller) if has_proxy else {}
        self._env = netrules.proxy_variables(rules) if rules else {}
        if self._publish and not config.cow:
            self._env |= ecosystems.POLLING
        self.trust = Trust(caller, view, may_add=bool(config.secrets or config.index_credentials))
        if self.may_be_online:
            self.trust.pass_variables()
        self._vault = Vault()

    def _upstream_settings(self, caller: Caller) -> dict[str, str]:
        """A proxy that we cannot use matters only once a host is allowed."""
        try:
            return netrules.upstream_settings(caller.environ)
        except SandboxError as error:
            if self._rules:
                raise
            return {"unusable": str(error)}

    def _read_secrets(self, config: Config, variables: Mapping[str, str]) -> None:
        from . import secrets

        secrets.require_extra("--secret" if config.secrets else "--index-credentials")
        for secret in secrets_of(config):
            self._swaps.append(swap := secrets.swap_for(secret))
            value = [secrets.value_of(secret, variables)]
            if self._values.setdefault(swap.placeholder, value) != value:
                raise SandboxError(f"the secret {secret.name} has two values; give it one")

    def add_logins(self, logins: Sequence[tuple[Swap, Sequence[str]]]) -> None:
        for swap, values in logins:
            self._swaps.append(swap)
            self._values[swap.placeholder] = values

    def finish(self, images_lists: Callable[[], Mapping[str, str] | None]) -> None:
        """After all that reads `trust`, and before its files and the view's mounts are taken."""
        if self._swaps:
            from . import authority

            hosts = [netrules.parse_rule(text).host for swap in self._swaps for text in swap.places]
            # Jobs can read its list, which must not tell of logins that wait for an `allow`.
            is_bound = not (self._is_adjustable and any(swap.is_login for swap in self._swaps))
            certificate, key = authority.create(hosts if is_bound else [])
            contents = {"values": self._values, "certificate": certificate, "key": key}
            self._vault = Vault.holding(contents | self.trust.for_servers())
            self.trust.add_authority(certificate.decode(), images_lists())

    @property
    def env(self) -> dict[str, str]:
        return self._env | self.trust.env

    @property
    def files(self) -> dict[str, str]:
        resolver = {"/etc/resolv.conf": f"nameserver {layout.RESOLVER}\n"}
        return self.trust.files | (resolver if self.spec.has_proxy else {})

    def without_values(self, env: dict[str, str]) -> dict[str, str]:
        """With each secret's placeholder under its name, and wherever else its value stood."""
        for swap in (swap for swap in self._swaps if not swap.is_login):
            value = self._values[swap.placeholder][0]
            env = {name: text.replace(value, swap.placeholder) for name, text in env.items()}
            env[swap.name] = swap.placeholder
        return env

    def added_to(self, plan: Plan) -> Plan:
        return plan.replace(
            allow_net=self._texts,
            upstream=self._upstream,
            forward=self._forward,
            publish=self._publish,
            swaps=self._swaps,
            vault=self._vault,
        )

    @property
    def may_be_online(self) -> bool:
        return self._is_open or self.spec.has_proxy

    def allows_host_of(self, swap: Swap) -> bool:
        """On any port. The proxy has the last word on that."""
        wanted = netrules.parse_rule(swap.places[0])
        ports = {*wanted.ports, *(rule.ports[0] for rule in self._rules)}
        return not self._is_open and any(self.allows(wanted.host, port) for port in ports)

    def allows(self, name: str, port: int) -> bool:
        """A sandbox that starts with no host at all gets every index, for a later `allow`."""
        is_undecided = self._is_adjustable and not self._rules
        return self._is_open or is_undecided or netrules.allows(self._rules, name, port)
