"""The annotations of an image: model, database and file formats."""
