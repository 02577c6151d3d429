"""Vectors to distances: rankers, metric learning, relevance feedback and scores. Arrays only."""
