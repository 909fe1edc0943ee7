"""Looking after the database: backups, restores, moves and checks."""
