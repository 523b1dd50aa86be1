"""A Program as the solver `auto` sees it: smooth equations, and the switches between them."""
