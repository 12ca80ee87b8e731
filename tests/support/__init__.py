"""Independent answers and checks for the tests. Nothing here shares code with the package."""
