"""Reading, checking, resampling and caching images."""
