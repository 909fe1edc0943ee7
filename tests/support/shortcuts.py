"""Work that libraries would repeat for every test, with the same result, is done once."""

import ssl

import pytest
from werkzeug.routing import Rule

from placement.db import backend


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl.SSLContext, "wrap_socket", resuming(ssl.SSLContext.wrap_socket))
        patch.setattr(Rule, "_compile_builder", once_per_path(Rule._compile_builder))
        patch.setattr(backend, "create_engine", sharing_compiled_sql(backend.create_engine))
        yield


def resuming(wrap_socket):
    """A client verifies a server in full once, and then resumes that session, which costs less."""
    sessions = {}

    def wrap(context, plain, *arguments, **options):
        if not options.get("server_hostname"):
            return wrap_socket(context, plain, *arguments, **options)
        known = sessions.setdefault(context, {})
        server = options["server_hostname"], plain.getpeername()
        secure = wrap_socket(context, plain, *arguments, **options | {"session": known.get(server)})
        if secure.version() == "TLSv1.2" and not secure.session_reused:
            known[server] = secure.session
        return secure

    return wrap


def once_per_path(compile_builder):
    """Werkzeug generates code for each route of each application."""
    builders = {}

    def builder(rule, append_unknown=True):
        if rule.defaults:
            return compile_builder(rule, append_unknown)
        key = rule.rule, rule.subdomain, rule.host, append_unknown
        if key not in builders:
            builders[key] = compile_builder(rule, append_unknown)
        return builders[key]

    return builder


def sharing_compiled_sql(create_engine):
    """SQLAlchemy compiles each statement anew for each engine."""
    compiled = _ByKindOfDatabase()

    def create(*arguments, **options):
        return create_engine(*arguments, **options, execution_options={"compiled_cache": compiled})

    return create


class _ByKindOfDatabase:
    """SQLAlchemy's keys begin with the dialect, of which each engine has its own."""

    def __init__(self):
        self._compiled = {}

    def get(self, key):
        return self._compiled.get((key[0].name, *key[1:]))

    def __setitem__(self, key, statement):
        self._compiled[key[0].name, *key[1:]] = statement
