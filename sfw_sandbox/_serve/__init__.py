"""Jobs from other programs: MCP, HTTP and batches, and their JSON."""
