"""What the host and the worker both speak.

The worker loads these modules inside gVisor, where each import from disk costs milliseconds, so
they use only built-in modules: `posix` stands in for `os`, and annotations are quoted.
"""
