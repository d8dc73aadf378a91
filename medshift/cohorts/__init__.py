"""Manifests, splits and their checks, and one reader a dataset."""
