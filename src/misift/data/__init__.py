"""The data model: images, the annotations about them, and access to their content."""
