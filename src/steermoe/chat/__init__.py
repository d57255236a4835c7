"""Answering questions, about recordings or about nothing but their own text."""
