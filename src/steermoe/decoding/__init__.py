"""The steps from a turn to its transcript. The session runs them in order."""
