"""Real parts for tests: redis-server, the service as a process, and remote workers."""
