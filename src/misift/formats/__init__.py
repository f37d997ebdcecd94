"""Dataset formats: a reader and a writer each."""
