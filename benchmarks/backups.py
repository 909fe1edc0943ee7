"""Time and peak memory of `db backup` and `db restore` on PostgreSQL.

python -m benchmarks.backups 300000 3000000
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.postgres import Postgres

EVENTS = """
    INSERT INTO events (revision, position, at, who, action, subject, project, why)
    SELECT -n, 0, 1.8e9 + n / 7.0, 'ci', 'held', 'claim runner-' || n / 3, 'ci',
        'Held on pve' || mod(n, 50) || ' as VMID ' || mod(n, 9000) || ', for ' || md5(n::text)
    FROM generate_series(1, %s) AS n
"""


def measure(*arguments):
    """Run the command in a process of its own, and say what it took."""
    began = time.monotonic()
    command = [sys.executable, "-m", "placement", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return f"{time.monotonic() - began:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main(sizes):
    with Postgres(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            url, file = server.new_database(), Path(folder, "ledger.backup")
            measure("tokens", "create", "admin", "--role", "admin", "--database", url)
            with psycopg.connect(url) as connection:
                connection.execute(EVENTS, [size])
            backup = measure("db", "backup", file, "--database", url)
            restore = measure("db", "restore", file, "--replace", "--database", url)
            written = f"{file.stat().st_size / 2**20:.0f} MiB"
            print(f"{size:,} events: file {written}; backup {backup}; restore {restore}")


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]])
