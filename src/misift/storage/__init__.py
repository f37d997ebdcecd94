"""Where files lie: on disk, in archives, in object stores or at a DVC revision. All are `Path` objects."""
