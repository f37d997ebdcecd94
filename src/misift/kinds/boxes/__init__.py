"""Bounding boxes. Each box is a sample, and an image without boxes has one row with a null `box_index`."""
