"""The configuration: its shape (model), how it is read (load), and the Redis URL."""
