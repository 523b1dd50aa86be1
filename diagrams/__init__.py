"""Diagrams in YAML files, and the bundled examples."""
