"""Runs the command line as `python -m planeguard`."""

from planeguard.cli.main import main

main()
