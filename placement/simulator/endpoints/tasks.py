"""Task lists, status and logs."""

from ..errors import BadParameters
from ..parameters import count, each, flag, one_of, text, vmid
from ..routing import Call, route
from ..tasks import Task
from ..volumes import Json

_RECENT_PER_NODE = 25
_PAGE = each(count, "start limit")
_FILTERS = {
    "source": one_of("archive", "active", "all"),
    "vmid": vmid,
    "errors": flag,
    **each(text, "typefilter userfilter"),
    **each(count, "since until"),
}


@route("GET", "/cluster/tasks")
def cluster_tasks(call: Call) -> list[Json]:
    room = dict.fromkeys(call.state.nodes, _RECENT_PER_NODE)
    rows = []
    for task in sorted(_newest_first(call), key=lambda task: task.exitstatus is not None):
        room[task.node] = room.get(task.node, 0) - 1
        if (task.exitstatus is None or room[task.node] >= 0) and _may_see(call, task, "/"):
            omitted = ("pstart",) if task.ended is None else ("pstart", "pid")
            rows.append({k: v for k, v in _listed(task).items() if k not in omitted})
    return rows


@route("GET", "/nodes/{node}/tasks", _PAGE | _FILTERS)
def node_tasks(call: Call) -> list[Json]:
    node = call.node.name
    tasks = [
        task
        for task in _newest_first(call)
        if task.node == node and _matches(task, call.params)
        if _may_see(call, task, f"/nodes/{node}")
    ]
    return _page([_listed(task) for task in tasks], call.params)


@route("GET", "/nodes/{node}/tasks/{upid}/status")
def status(call: Call) -> Json:
    task = _named(call)
    if task.exitstatus is None:
        return _identity(task) | {"status": "running"}
    return _identity(task) | {"status": "stopped", "exitstatus": task.exitstatus}


@route("GET", "/nodes/{node}/tasks/{upid}/log", _PAGE)
def log(call: Call) -> list[Json]:
    lines = _named(call).log or ["no content"]
    return _page([{"n": n, "t": line} for n, line in enumerate(lines, 1)], call.params)


def _newest_first(call: Call) -> list[Task]:
    return list(reversed(call.state.tasks.by_upid.values()))


def _may_see(call: Call, task: Task, path: str) -> bool:
    return task.user == call.user or call.state.access.allows(path, "Sys.Audit")


def _named(call: Call) -> Task:
    task = call.state.tasks.by_upid.get(call.path["upid"])
    if task is None or task.node != call.node.name:
        raise BadParameters(upid="no such task")
    if task.user != call.user:
        call.state.access.require(f"/nodes/{task.node}", "Sys.Audit")
    return task


def _matches(task: Task, params: Json) -> bool:
    source = "active" if task.exitstatus is None else "archive"
    return bool(
        params.get("source", "archive") in (source, "all")
        and str(params.get("vmid", task.id)) == task.id
        and params.get("typefilter", task.type) == task.type
        and params.get("userfilter", "") in task.user
        and params.get("since", 0) <= int(task.started) <= params.get("until", task.started)
        and not (params.get("errors") and task.exitstatus == "OK")
    )


def _page(rows: list[Json], params: Json) -> list[Json]:
    return rows[params.get("start", 0) :][: params.get("limit", 50) or None]


def _identity(task: Task) -> Json:
    names = {"upid": task.upid, "node": task.node, "type": task.type, "id": task.id}
    numbers = {"pid": task.pid, "pstart": task.pid, "starttime": int(task.started)}
    user, _, token = task.user.partition("!")
    return {**names, **numbers, "user": user} | ({"tokenid": token} if token else {})


def _listed(task: Task) -> Json:
    if task.ended is None:
        return _identity(task)
    return _identity(task) | {"status": task.exitstatus, "endtime": int(task.ended)}
