"""medshift beside MONAI, on the same work, with the answers checked equal."""
