"""From a diagram to one program: flattened, traced, surveyed and linked."""
