"""Records 400 runs of a made-up agent and labels them, to try `stopwise tune` on.

python examples/make_labelled_runs.py FOLDER
"""

import csv
import sys
from pathlib import Path
from random import Random

from stopwise import Policy, Step, ToolCall, Usage

folder, random = Path(sys.argv[1]), Random(0)
labels = [("run_id", "resolved")]
for number in range(400):
    # Harder tasks take longer, meet more errors and fail more often.
    difficulty = random.random()
    steps = 3 + int(random.lognormvariate(1 + 1.5 * difficulty, 0.4))
    with Policy(shadow=True).start(run_id=f"run-{number}", record=folder / "runs") as run:
        for step in range(1, steps + 1):
            failed = random.random() < 0.8 * difficulty**2
            result = f"Error: record {step} is locked" if failed else f"the contents of record {step}"
            usage = Usage(input_tokens=2000 + 800 * step, output_tokens=random.randint(50, 300))
            call = ToolCall("fetch", {"record": step}, result)
            run.observe(Step(calls=[call], usage=usage, model="gpt-4o", claim=step == steps))
    labels.append((f"run-{number}", str(random.random() > difficulty**2).lower()))

with (folder / "labels.csv").open("w", newline="") as file:
    csv.writer(file).writerows(labels)
