"""From transcripts and references to error rates."""
