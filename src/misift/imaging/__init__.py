"""Image decoding and measurements."""
