"""Traces one block, and compares the graph with the block's own Python."""
