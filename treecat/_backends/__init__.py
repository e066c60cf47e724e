"""A file for each library: all the code that knows it."""
