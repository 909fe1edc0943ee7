"""Runs the application under gunicorn."""

import logging
import signal
import socket
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from placement.api.app import create_app
from placement.api.metrics_recording import share_between_workers, stop_sharing
from placement.config.settings import Settings
from placement.errors import SetupError
from placement.leader import Leader
from placement.service import Service

log = logging.getLogger(__name__)

GUNICORN_SETTINGS = {
    "worker_class": "placement.api.worker.Worker",
    "threads": 800,
    "worker_connections": 900,  # With the database's own, within the usual 1,024 open files.
    "keepalive": 30,
    "graceful_timeout": 10,
    "timeout": 60,
    "limit_request_line": 8190,
    "control_socket_disable": True,
    "loglevel": "warning",
    "on_starting": share_between_workers,
    "on_exit": stop_sharing,
}


def gunicorn_settings(settings: Settings) -> dict[str, Any]:
    return GUNICORN_SETTINGS | {
        "bind": settings.bind,
        "workers": settings.workers,
        "certfile": settings.tls_cert_file,
        "keyfile": settings.tls_key_file,
    }


class Server(BaseApplication):  # type: ignore[misc]
    """The service is built once, before the fork. Each worker then stands for leader."""

    def __init__(self, service: Service, **more_settings: Any) -> None:
        self._service, self._more_settings = service, more_settings
        self._leader: Leader | None = None
        super().__init__()

    def run(self) -> None:
        _check_can_listen(self._service.config.settings.bind)
        self._service.ledger.database.close()  # Connections must not cross a fork.
        super().run()

    def load_config(self) -> None:
        settings = self._service.config.settings
        scheme = "https" if settings.tls_cert_file else "http"
        chosen = gunicorn_settings(settings) | {
            "when_ready": lambda _: log.info("Listening on %s://%s", scheme, settings.bind),
            "worker_exit": self._resign,
        }
        for key, value in (chosen | self._more_settings).items():
            self.cfg.set(key, value)

    def load(self) -> Flask:
        self._leader = Leader(self._service.ledger, self._service.tasks(), self._service.chores())
        self._leader.start()
        return create_app(self._service)

    def _resign(self, _arbiter: object, _worker: object) -> None:
        if self._leader:
            # Ctrl-C reaches a worker twice: from the terminal, and through gunicorn.
            for number in (signal.SIGINT, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)
            self._leader.stop()


def _check_can_listen(bind: str) -> None:
    """Fail at once if the address cannot be bound.

    Gunicorn would retry for five seconds, and then not say what to do.
    """
    host, _, port = bind.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SetupError(f"Cannot listen on {bind}: {cause}. Choose another --bind.") from None
