"""The shipped experiment files, installed as `medshift.experiments`."""
