def test_rebalance_plans_prints_stops_and_follows(cli, lab, wire):
    def work(_):
        lab.sync(after=5)
        lab.site.run("jobs", "jobs", "rebalance")

    assert "has not been rebalanced" in cli("rebalance --status").out
    for vmid in (100, 101, 102):
        lab.cluster.add_guest(vmid, "pve1", memory_mb=16 * 1024)
    lab.cluster.add_guest(103, "pve1", type="lxc")
    lab.sync()
    shown = cli("rebalance --dry-run --max-moves 1")
    assert (shown.status, shown.out.splitlines()[2].split()[4]) == (0, "planned")
    for words in (
        "the fullest node",
        "do not run these yet",
        "--max-moves",
        "--restart-containers",
    ):
        assert words in shown.out
    held = cli("rebalance lab")
    assert (held.status, "qm migrate 100 pve2 --online" in held.out) == (10, True)
    assert [cli(f"rebalance {more}").status for more in ("", "--stop --migrate")] == [8, 2]
    assert [cli(f"rebalance {more}").status for more in ("--stop", "--status")] == [0, 8]
    detached = cli("rebalance --migrate --detach")
    assert (detached.status, detached.err, "It goes on." in detached.out) == (0, "", True)
    assert [cli(f"rebalance {more}").status for more in ("--status --detach", "--stop")] == [10, 0]
    wire.before("GET", work, 60)
    assert [move["state"] for move in cli.json("rebalance --migrate")["moves"]] == ["confirmed"] * 2
    again = cli("rebalance --migrate")
    assert (again.status, "No move would help." in again.out) == (0, True)
