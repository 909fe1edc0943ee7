"""Simultaneous requests to real gunicorn, with two workers."""

import http.client
from collections import Counter
from contextlib import ExitStack, closing
from uuid import uuid4

import psutil
import pytest

from tests.support.api import Answer, Api, at_once
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.both_databases


def statuses(answers):
    return Counter(answer.status for answer in answers)


def test_a_node_is_filled_exactly_and_never_refuses_while_it_has_room(serve):
    api = serve().api
    node = api.add_provider("small", MEMORY_MB=64 * 1024)
    answers = at_once(lambda _: api.allocate({node: {"MEMORY_MB": 1024}}), range(100))
    assert statuses(answers) == {204: 64, 409: 36}
    assert api.usage(node) == {"MEMORY_MB": 64 * 1024}
    assert len(api.get(f"/resource_providers/{node}/allocations").ok()["allocations"]) == 64

    roomy = api.add_provider("roomy", VCPU=100)
    answers = at_once(lambda _: api.allocate({roomy: {"VCPU": 1}}), range(100))
    assert (statuses(answers), api.usage(roomy)) == ({204: 100}, {"VCPU": 100})


def test_of_writes_to_one_consumer_at_one_generation_exactly_one_wins(serve):
    api = serve().api
    node, consumer = api.add_provider("pve1", VCPU=1000), uuid4()
    for generation in (None, 1):

        def write(cpus, generation=generation):
            return api.allocate({node: {"VCPU": cpus}}, consumer, generation=generation)

        answers = at_once(write, range(1, 21))
        assert statuses(answers) == {204: 1, 409: 19}
        for cpus, answer in enumerate(answers, 1):
            if answer.status == 204:
                assert api.held_by(consumer)[node] == api.usage(node) == {"VCPU": cpus}
            else:
                assert answer.code == "placement.concurrent_update"
                assert "consumer generation conflict" in answer.detail


def client_of_each_worker(server, cleanup):
    """An open connection stays with the process that accepted it, and the system says which."""
    by_worker = {}

    def connect(_):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        cleanup.enter_context(closing(connection))

        def send(method, path, headers, body):
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Answer(reply.status, {}, reply.read())

        Api(send).get("/").ok()
        connection.auto_open = False  # A new connection might reach the other worker.
        return connection.sock.getsockname()[1], Api(send)

    def reached_both():
        by_port = dict(at_once(connect, range(4)))
        for worker in psutil.Process(server.process.pid).children():
            for each in worker.net_connections():
                if each.laddr.port == server.port and each.raddr and each.raddr.port in by_port:
                    by_worker[worker.pid] = by_port[each.raddr.port]
        return len(by_worker) == 2

    wait_until(reached_both)
    return by_worker.values()


def test_a_write_through_one_worker_shows_in_the_next_read_through_the_other(serve):
    with ExitStack() as cleanup:
        writer, reader = client_of_each_worker(serve(), cleanup)
        node = writer.add_provider("pve1", VCPU=100)
        for used in range(1, 21):
            writer.allocate({node: {"VCPU": 1}}).ok()
            reply = reader.get("/allocation_candidates?resources=VCPU:1").ok()
            assert reply["provider_summaries"][node]["resources"]["VCPU"]["used"] == used
            writer, reader = reader, writer
        other = writer.add_provider("pve2", traits=["CUSTOM_NEW"], VCPU=1)
        assert reader.candidates("resources=VCPU:1&required=CUSTOM_NEW") == ["pve2"]
        writer.delete(f"/resource_providers/{other}").ok()
        assert reader.candidates("resources=VCPU:1") == ["pve1"]


def test_several_servers_start_at_once_on_one_empty_database(tmp_path, database_url):
    with ExitStack() as cleanup:
        servers = [Server(tmp_path, database_url) for _ in range(3)]
        for server in servers:
            cleanup.callback(server.stop)
            server.launch()
        made = {
            f"n{i}": each.wait_ready().api.add_provider(f"n{i}") for i, each in enumerate(servers)
        }
        for server in servers:
            assert server.api.providers() == made
            assert "Traceback" not in server.log
