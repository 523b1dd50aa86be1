"""The C back end: source files for other programs, and kernels for a GPU."""
