"""Copy-on-write: turning a sandbox's upper layer into a change set, showing it and applying it."""
