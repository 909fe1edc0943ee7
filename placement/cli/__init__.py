"""The command. Its modules import the heavy parts inside functions, so that --help is instant."""
