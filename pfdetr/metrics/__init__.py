"""Scoring protocols: arrays in, numbers out."""
