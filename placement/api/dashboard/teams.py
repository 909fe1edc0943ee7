"""The page of use by team, beside quotas."""

from dataclasses import replace

from placement.api.dashboard.layout import page, paged, render
from placement.api.dashboard.tables import SHOWN
from placement.api.native.usage import UsageQuery, list_quotas, show_usage
from placement.api.routing import Call, Parameters, Reply
from placement.forms import Count
from placement.ledger.consumers import Usage
from placement.model.guest import SYNC_PROJECT


class TeamListing(UsageQuery):
    page = Count(1)


@page("/teams", query=TeamListing)
def teams_page(call: Call) -> Reply:
    """Show what each project holds beside its quota, or what guests take by tag or pool."""
    report = show_usage(call).body
    quotas = (
        list_quotas(replace(call, query=Parameters())).body["quotas"]
        if report["by"] == "project"
        else {}
    )
    used = {name: Usage() for name in quotas} | report["usage"]
    named = {name for quota in quotas.values() for name in quota["resources"]}
    return render(
        call,
        "teams",
        by=report["by"],
        used=paged(call, sorted(used.items())),
        others=report["others"],
        quotas=quotas,
        unclaimed=SYNC_PROJECT,
        classes=[*SHOWN, *sorted(named.difference(SHOWN))],
    )
