"""The measurements behind the figures in docs/. Run them with `tox -e bench`."""
