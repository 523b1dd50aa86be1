"""From a diagram to a program: flatten, find rates and shapes, order, link."""
