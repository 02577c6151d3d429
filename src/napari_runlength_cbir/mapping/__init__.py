"""Window-level maps of one image: heat maps and label maps."""
