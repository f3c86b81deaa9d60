"""The tuned forward pass over a tree of prefixes, with its kernels and its key-value cache."""
