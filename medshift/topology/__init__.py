"""Persistence vectors of images."""
