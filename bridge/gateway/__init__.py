"""The gateway: HTTP and gRPC as thin layers over one admission path."""
