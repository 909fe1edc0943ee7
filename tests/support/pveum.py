"""A Proxmox node's shell, whose `pveum` and `pvesh` act on a simulated cluster."""

import secrets
import subprocess

import pytest

# Each call goes to us as a line of words, and waits for its exit status.
_TOOLS = r"""
call() { printf '%s\0' "$@"; echo; read -r status; return "$status"; }
pveum() { call pveum "$@"; }
pvesh() { call pvesh "$@"; }
"""


class NodeShell:
    """With `fresh`, the account's user and token are yet to be made."""

    def __init__(self, cluster, fresh=False):
        self.cluster, self.access = cluster, cluster.access
        self.has_user = self.has_token = not fresh

    def run(self, commands):
        """Through bash, so that quoting counts. Each must succeed."""
        for command in commands:
            with subprocess.Popen(
                ["bash", "-ec", _TOOLS + command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as shell:
                for line in shell.stdout:
                    with self.cluster.lock:
                        worked = self._call(line.split("\0")[:-1])
                    print(int(not worked), file=shell.stdin, flush=True)
            assert shell.returncode == 0, command

    def _call(self, words):
        access = self.access
        match words:
            case ["pveum", "role", "add", role, "--privs", names]:
                if role in access.roles:
                    return False
                access.roles[role] = set(names.split(","))
            case ["pveum", "role", "modify", role, "--append", "1", "--privs", names]:
                if role not in access.roles:
                    return False
                access.roles[role] |= set(names.split(","))
            case ["pveum", "acl", "modify" | "delete" as verb, path, "--roles", roles, *options]:
                holders = dict(zip(options[::2], options[1::2], strict=True))
                assert holders.items() <= {("--users", access.user), ("--tokens", access.token_id)}
                change = access.add_entry if verb == "modify" else access.remove_entry
                for role in roles.split(","):
                    change(path, role, *holders.values())
            case ["pveum", "user", "add", access.user]:
                if self.has_user:
                    return False
                self.has_user = True
            case ["pveum", "user", "token", "add", access.user, access.token_name]:
                if self.has_token or not self.has_user:
                    return False
                self.has_token, access.token_value = True, secrets.token_hex(16)
            case ["pveum", "user", "token", "remove", access.user, access.token_name]:
                if not self.has_token:
                    return False
                self.has_token = False
            case ["pvesh", "set", "/cluster/options", "--next-id", bounds]:
                self.cluster.next_id_range = tuple(int(b.split("=")[1]) for b in bounds.split(","))
            case _:
                pytest.fail(f"unknown command: {words}")
        return True


def obey(cluster, findings):
    """Run the commands of the doctor's findings, twice."""
    NodeShell(cluster).run(2 * [command for each in findings for command in each["commands"]])
