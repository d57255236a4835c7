"""From clips to transcripts and answers."""
