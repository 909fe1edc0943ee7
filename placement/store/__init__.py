"""Rows in and out. `state.load_state` turns them into the value that planners work on."""
