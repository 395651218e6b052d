"""The tools' settings for a sandbox that has a network, and the user's logins for its proxy."""

from .._config.caller import Caller
from .._net import netrules
from .._net.planning import Network
from .logins import Logins
from .toolfiles import gather
from .toolsettings import ToolSettings


def with_network(caller: Caller, network: Network, *, uses_logins: bool) -> ToolSettings:
    logins, certificates = Logins(), network.trust.certificates
    settings = gather(caller, network.allows, certificates, logins, uses_logins=uses_logins)
    allowed = [login for login in logins.found if network.allows_host_of(login[0])]
    if uses_logins:
        network.add_logins(logins.found if network.spec.is_adjustable else allowed)
        return settings
    hosts = [netrules.parse_rule(swap.places[0]).host for swap, _ in allowed]
    return settings.replace(unused_logins=list(dict.fromkeys(hosts)))
