"""One module per ranker. `search.rankings` registers them by name."""
