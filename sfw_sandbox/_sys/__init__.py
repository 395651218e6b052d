"""The operating system, as a library may use it: on any thread, and in a caller that forks."""
