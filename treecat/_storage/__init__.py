"""Growing buffers, .npy files, the manifest and the journal."""
