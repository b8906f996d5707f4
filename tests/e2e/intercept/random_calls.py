"""random_calls.py MODEL SEED FOLDER...: trials for a preloaded process to run.

With one mount, it ends with writes that are not closed, says so, and waits to be killed.
"""

import sys
from pathlib import Path

from harness.file_model import Posix, Trial

if __name__ == "__main__":
    model, seed, *folders = sys.argv[1:]
    nodes = [Posix(Path(folder)) for folder in folders]
    trial = Trial(Path(model), nodes[0], seed)
    trial.compare()
    if len(nodes) > 1:
        trial.run_in_turns(nodes, 40)
    else:
        trial.run(100)
        trial.spoil_without_closing()
        print("spoilt", flush=True)
        sys.stdin.read()
