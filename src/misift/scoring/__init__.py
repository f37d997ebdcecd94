"""From embeddings and labels to scores and verdicts. Arrays in, arrays out."""
