"""`--trace`: what a command tried, from gVisor's own trace points. Every event is untrusted."""
