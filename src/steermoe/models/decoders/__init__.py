"""The encoders' own decoders."""
