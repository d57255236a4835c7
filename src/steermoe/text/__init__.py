"""Language codes, and the normalising and restyling of transcripts."""
