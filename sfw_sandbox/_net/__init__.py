"""The only way out of a sandbox with an allow-list: an HTTP proxy on the host."""
