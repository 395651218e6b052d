"""Accepting a bounded number of connections from inside, each on a thread of its own."""

import marshal
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from .._config.errors import SandboxError
from .._config.result import Result
from .._config.types import Plain
from .._runsc.lease import NETWORK, Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._sys import system
from .._wire import messages
from . import findings, netrules
from .duplex import Duplex
from .exchange import Exchanges
from .routes import Routes
from .tunnels import Tunnels

MAX_CONNECTIONS = 128


class Proxy(Attachment):
    """It listens on no port of the host, so nothing but this sandbox can use it.

    `run_id` is the id that `allow` takes, if the list can change.
    """

    order = NETWORK

    def __init__(self, plan: Plan, run_id: str | None) -> None:
        self._run_id = run_id if plan.boot.network.is_adjustable else None
        self._acceptor: system.Task | None = None
        self._changing = threading.Lock()
        if plan.swaps:
            from . import relay  # noqa: F401 (Now, while the sandbox boots.)

    def start(self, lease: Lease) -> None:
        self._lease = lease
        self._tunnels = Tunnels(lease.handle)
        self._routes = Routes(self._tunnels, lease.plan, findings.how_to_allow(self._run_id))
        self._exchanges = Exchanges(self._routes, lease.plan)
        network = lease.plan.boot.network
        if (
            lease.plan.boot.process.is_long_lived
            and network.has_proxy
            and not network.is_adjustable
        ):
            self._tunnels.failed_lookups()  # Those are an earlier job's.
        # Connections beyond these wait in the listener's queue, inside.
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._acceptor = system.Task(self._accept)

    def _accept(self) -> None:
        while self._room.acquire() and not self._tunnels.closing.is_set:
            try:
                accepted = self._tunnels.accept()
            except OSError:
                accepted = None  # Out of descriptors for the moment.
            if accepted:
                system.Task(partial(self._serve, *accepted), self._room.release)
            else:
                self._room.release()
                system.readable(self._tunnels.closing.fd, 0.1)

    def _serve(self, client: Duplex, kind: bytes) -> None:
        with client:
            if kind == messages.JOINED:
                self._exchanges.serve(client)
            else:
                self._exchanges.serve_direct(client, kind)

    def allow(self, hosts: Sequence[str], *, removes: bool) -> list[str]:
        """Change the allow-list, and return it."""
        if hosts and not removes and (why := self._lease.plan.upstream.get("unusable")):
            raise SandboxError(f"{why}, and start the sandbox anew")
        with self._changing:
            texts = netrules.changed(self._lease.plan.allow_net, hosts, removes=removes)
            rules = [netrules.parse_rule(text) for text in texts]
            names = [name.encode() for name in netrules.name_patterns(rules)]
            request = messages.RULES + b" " + marshal.dumps((names, netrules.loopback_ports(rules)))
            if len(request) > messages.READ_SIZE:
                raise SandboxError("the allow-list would be over 32 KiB; use a *.domain")
            self._routes.change_rules(texts)
            self._tunnels.tell(request)
            self._lease.plan = findings.with_rules(self._lease.plan, texts)
        return texts

    def status(self, since: float) -> Plain:
        plan, routes, usage = self._lease.plan, self._routes, self._exchanges.swapper.usage
        if not plan.boot.network.has_proxy:
            return {}
        for name, age in self._tunnels.failed_lookups():
            with suppress(ValueError):
                routes.denied.add(f"{netrules.normal_host(name)}:{netrules.LOOKED_UP}", age)
        found: Plain = {"allow_net": list(plan.allow_net), "network_hints": usage.hints(since)}
        denied, contacted = routes.denied.since(since), routes.contacted.since(since)
        if plan.allow_net or denied or contacted:
            found |= {"denied_hosts": denied, "contacted_hosts": contacted}
        return found | ({"secrets": usage.report(since)} if plan.swaps else {})

    def finish(self, result: Result, ending: Ending) -> Result:
        return findings.with_hosts(result, self.status(0), self._run_id)

    def close(self, *, failed: bool) -> None:
        if self._acceptor:
            self._tunnels.close()
            self._room.release()
            self._acceptor.join(1)
