"""Check style, types and the layering of imports: ``python ci/lint.py``."""

from environment import prepare_environment, run_command

if __name__ == "__main__":
    python = prepare_environment("lint")
    run_command(python, "-m", "ruff", "check")
    run_command(python, "-m", "ruff", "format", "--check")
    run_command(python, "-m", "mypy")
    run_command(python.with_stem("lint-imports"))
