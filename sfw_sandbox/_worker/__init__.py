"""The contained side: PID 1 of a sandbox. Like `_wire`, it imports only built-in modules."""
