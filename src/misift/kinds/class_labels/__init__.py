"""One class label for a whole image."""
