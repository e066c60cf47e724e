"""Joining: the checks, then lists of items, streams, samples and files."""
