"""`pve-placement sync`."""

from contextlib import closing
from pathlib import Path

import click

from placement.cli.local import config_option, database_option, load_config
from placement.errors import SetupError
from placement.logs import printable
from placement.units import counted


@click.command()
@config_option
@database_option
def sync(config: Path | None, database: str | None) -> None:
    """Sync every cluster once. The exit status is 1 if a view was unhealthy.

    A running service lends it the lead meanwhile.
    """
    from placement.leader import Deposed, Leader, Term
    from placement.service import Service

    loaded = load_config(config, database=database)
    if not loaded.settings.clusters:
        raise SetupError("There is no [[cluster]] to sync. Give --config a file with one.")
    with closing(Service(loaded)) as service:
        term, leader = Term.win(service.ledger, by_force=True), Leader(service.ledger)
        assert term is not None
        leader.start(term)
        try:
            clusters = service.syncer.run_once(term)
        except Deposed:
            raise SetupError("Another process took the lead before the round ended.") from None
        finally:
            leader.stop()
    for cluster in clusters:
        seen = (counted(cluster.details[f"{each}s"], each) for each in ("node", "guest"))
        summary = cluster.problem or ", ".join(seen)
        click.echo(printable(f"{cluster.name}: {summary}"), err=bool(cluster.problem))
    if any(cluster.problem for cluster in clusters):
        raise SystemExit(1)
