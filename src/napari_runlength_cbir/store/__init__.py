"""SQLite, label tables, the indexing pipeline, and the Store that joins them."""
