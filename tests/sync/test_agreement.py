from placement.ledger import allocations
from placement.ledger.values import Write
from placement.sync import guests


def test_a_guest_at_rest_is_judged_again_only_when_something_changes(lab, monkeypatch):
    lab.cluster.add_guest(100, "pve1", memory_mb=1024)
    lab.sync()
    judged, judge = [], guests.judge
    monkeypatch.setattr(guests, "judge", lambda *given: judged.append(1) or judge(*given))

    def memory_after(change):
        lab.sync(after=10)
        lab.sync(after=10)
        judged.clear()
        lab.sync(after=10)
        assert judged == []
        change()
        lab.sync(after=10)
        return lab.used("pve1").get("MEMORY_MB")

    def spoil_the_ledger():
        [guest] = lab.api.get("/guests").ok()["guests"]
        with lab.site.ledger.write() as tx:
            allocations.write(tx, [Write(guest["consumer_uuid"], {}, owner="a test")])

    assert memory_after(lambda: lab.cluster.configure_guest(100, memory=2048)) == 2048
    assert memory_after(spoil_the_ledger) == 2048
    assert memory_after(lambda: lab.cluster.stop_guest(100)) == 2048
    assert memory_after(lambda: lab.configure(count_stopped_guests=False)) is None
