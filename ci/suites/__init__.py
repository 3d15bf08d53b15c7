"""Runs test suites that others wrote, from a cache outside the repository."""
