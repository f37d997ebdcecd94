"""Encoders, which turn images into embeddings."""
