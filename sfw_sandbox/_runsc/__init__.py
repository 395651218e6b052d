"""A sandbox as runsc runs it: its spec and bundle, its boot, and a hold on it while it runs."""
