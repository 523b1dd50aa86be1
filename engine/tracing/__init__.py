"""From NumPy to a graph. It knows nothing of diagrams."""
