"""Containers: recognising them, taking them apart, the list rule, and options by path."""
