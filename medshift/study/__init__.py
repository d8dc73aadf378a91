"""From an experiment file to runs, and launching them."""
