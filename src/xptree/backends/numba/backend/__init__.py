"""The Python side of the compiled search, and its entry point `tasks.run_task`."""
