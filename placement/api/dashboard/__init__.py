"""The read-only pages under /ui/. They run no scripts, and load nothing beyond themselves."""
