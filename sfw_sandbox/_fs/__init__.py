"""What a sandbox sees of the host: mounts, guards, secrets, toolchains and their settings."""
