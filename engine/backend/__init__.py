"""From a program to code: the plan, which `llvm` and `c` each read."""
