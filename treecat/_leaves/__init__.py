"""Leaves: one protocol (`Kind`), and one file for each library that implements it."""
