"""From plain NumPy methods to one expression graph."""
