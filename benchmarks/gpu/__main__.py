"""Benchmarks of the CUDA kernels. All but ``counts`` need a GPU."""

import argparse
import sys

from benchmarks.gpu import counts, limits, models, speed
from benchmarks.report import print_machine

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
commands = parser.add_subparsers(required=True)
for name, module in {"speed": speed, "models": models, "limits": limits, "counts": counts}.items():
    command = commands.add_parser(name, help=module.__doc__)
    module.add_arguments(command)
    command.set_defaults(run=module.run_benchmark)
options = parser.parse_args()
print_machine()
sys.exit(bool(options.run(options)))
