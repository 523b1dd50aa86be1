"""A plan as machine code in this process, linked with numba's scheduler and solvers."""
