"""A store as a whole: embedding, clusters, duplicates, label errors, outliers and datasets."""
