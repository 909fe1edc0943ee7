"""The checks of a set-up, each with the commands that mend what it finds."""
