"""Run by torchrun: each rank goes through the commands in a JSON file, and pays for its imports once."""

import json
import sys
from pathlib import Path

from medshift.cli import main

if __name__ == "__main__":
    for command in json.loads(Path(sys.argv[1]).read_text()):
        if main(command):
            sys.exit(f"Failed: {command}")
