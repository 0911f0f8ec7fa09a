"""Real parts for tests: redis-server, the service as a process, remote workers and callers."""
