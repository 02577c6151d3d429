"""Adding images: planning, extraction on any number of workers, and one writer."""
