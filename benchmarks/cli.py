"""How quickly `planeguard --help` and `--version` answer. Fails if a median is over the goal.

The peer is a typer program with one empty command: the least that any such command line costs.
The runs are interleaved, so that a busy machine slows every row alike.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

GOAL_SECONDS = 0.3

PLANEGUARD = str(Path(sys.executable).with_name("planeguard"))
EMPTY_PROGRAM = (
    "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: None); app()"
)
PEER = "an empty typer program's --help"
HELD_TO_GOAL = ("planeguard --version", "planeguard --help")
COMMANDS = {
    PEER: [sys.executable, "-c", EMPTY_PROGRAM, "--help"],
    "planeguard --version": [PLANEGUARD, "--version"],
    "planeguard --help": [PLANEGUARD, "--help"],
    # For comparison: to parse any command's options, typer imports pydantic.
    "planeguard explain --help": [PLANEGUARD, "explain", "--help"],
}


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    runs = parser.parse_args().runs

    # The first round fills the caches, and is not counted.
    _, *rounds = (
        {name: seconds_to_run(command) for name, command in COMMANDS.items()}
        for _ in range(runs + 1)
    )
    medians = {name: statistics.median(times[name] for times in rounds) for name in COMMANDS}
    print(f"| command | median of {runs} | slowest | ratio to the peer |\n|---|---|---|---|")
    for name, median in medians.items():
        slowest = max(times[name] for times in rounds)
        print(f"| {name} | {median:.3f} s | {slowest:.3f} s | {median / medians[PEER]:.2f} |")
    if slow := [name for name in HELD_TO_GOAL if medians[name] >= GOAL_SECONDS]:
        sys.exit(f"over {GOAL_SECONDS} s: {', '.join(slow)}")


if __name__ == "__main__":
    main()
