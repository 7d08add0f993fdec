"""What `--target micro` adds: static shapes, Micro's kernels, a schedule, stripes and a memory plan."""
