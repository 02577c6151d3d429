"""The sample images and the demo store."""
