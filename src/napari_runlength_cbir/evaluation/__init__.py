"""Retrieval quality of a store, analyses of single images, and reports on both."""
