"""Small databases and backups, read whole."""

import gzip
import json
from contextlib import closing

from placement.db import dump_files, dumps, schema
from placement.db.database import Database


def tables_of(database):
    """Every row as it is stored, with the secrets that a backup leaves out."""
    tables = {}
    with dumps.take(database) as dump:
        for name, rows in dump.batches:
            tables.setdefault(name, []).extend(rows)
    return tables


def tables_in(backup):
    """Read as any other program would."""
    return json.loads(gzip.decompress(backup.read_bytes()))["tables"]


def document(version, tables):
    return {"kind": dump_files.KIND, "version": version, "tables": tables}


def in_format(version, tables, url):
    """Fill the empty database at `url` as an older release would have, with what that knew."""
    with closing(Database(url)) as database, schema.changing_schema(database) as connection:
        schema.upgrade(connection, url, to=version)
        for name, table in dumps.stored_tables(connection).items():
            connection.execute(table.delete())
            for row in tables[name]:
                connection.execute(table.insert(), {each.name: row[each.name] for each in table.c})
    return url
