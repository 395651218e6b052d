"""Providers for eval frameworks, built on the public API.

A provider turns its framework's task into a `Recipe`, and starts a `Machine` from that.
"""
