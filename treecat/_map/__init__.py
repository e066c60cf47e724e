"""`map_batches`: cut, call and join, in memory or in a directory."""
