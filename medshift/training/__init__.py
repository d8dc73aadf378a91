"""One run: LightningCLI, its checkpoints, its logs and its result files."""
