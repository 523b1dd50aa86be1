"""The expression graph: its operations, and the passes that need no more than a graph."""
