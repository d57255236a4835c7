"""Reading audio, and finding the turns and the speakers in it."""
