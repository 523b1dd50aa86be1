"""A diagram, or a part of it, as C files for other programs."""
