"""The config file. `settings` says what it holds, and `load` reads it."""
