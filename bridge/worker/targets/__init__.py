"""Targets: callbacks that deliver a job to a remote worker."""
