"""What the BPE kernels share: merging, the unit cache, and workers. See docs/kernels.md."""
