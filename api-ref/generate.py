"""Writes the reference's pages. Run it as `tox -e api-ref`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # The tour uses tests/support.

from generator import FOLDER, generated_files, pages, tour


def main():
    examples = tour.take()
    for path in generated_files():
        path.unlink()
    for name, text in pages.render(examples).items():
        (FOLDER / name).write_text(text)
    if missing := pages.without_example(examples):
        sys.exit(f"Add an example to api-ref/generator/tour.py for: {', '.join(missing)}")


if __name__ == "__main__":
    main()
