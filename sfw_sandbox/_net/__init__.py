"""The host's side of a sandbox's network: the proxy, and the forwarded and published ports."""
