"""The processes that outlive their caller, supervisors and warm keepers, and talking to them."""
