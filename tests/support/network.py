"""Hosts as network namespaces, with a switch and a DNS server. Needs tests/deploy/isolated."""

import contextlib
import socket
import struct
import subprocess
import threading
from pathlib import Path

from support.servers import ROOT, SERVER, Server

HERE = "10.0.0.1"  # The test's own address.
PORT = 50051


def _run(command):
    subprocess.check_call(command.split())


class Host:
    """One that `Network.add_host` has plugged into the switch."""

    def __init__(self, number, folder):
        self._name, self.ip = f"host{number}", f"10.0.0.{number}"
        self.address = f"{self.ip}:{PORT}"
        _run(f"ip netns add {self._name}")
        _run(f"ip link add {self._name} up master switch type veth peer eth0 netns {self._name}")
        _run(f"ip -n {self._name} address add {self.ip}/24 dev eth0")
        _run(f"ip -n {self._name} link set eth0 up")
        _run(f"ip -n {self._name} link set lo up")
        self._program = folder / self._name
        self._program.write_text(f'#!/bin/sh\nexec ip netns exec {self._name} "{SERVER}" "$@"\n')
        self._program.chmod(0o755)

    def serve(self, *flags):
        return Server("--insecure", *flags, listen=self.address, program=self._program)

    @contextlib.contextmanager
    def partitioned(self):
        """Its link stays up and its packets vanish, so that no connection is reset."""
        _run(f"ip link set {self._name} nomaster")
        try:
            yield
        finally:
            _run(f"ip link set {self._name} master switch")


class Network(contextlib.AbstractContextManager):
    """`names` maps each name that its DNS server knows to a list of hosts."""

    def __init__(self, folder):
        isolated = Path("/etc/hosts").samefile(ROOT / "tests" / "deploy" / "hosts")
        assert isolated, "this changes the network, so run it under tests/deploy/isolated"
        self._folder, self._hosts, self.names = folder, [], {}
        _run("mount --mkdir -t tmpfs namespaces /run/netns")
        _run("ip link add switch address 02:00:00:00:00:01 up type bridge")
        _run(f"ip address add {HERE}/24 dev switch")
        (folder / "resolv.conf").write_text(f"nameserver {HERE}\n")
        subprocess.check_call(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"])
        self._dns = socket.socket(type=socket.SOCK_DGRAM)
        self._dns.bind((HERE, 53))
        threading.Thread(target=self._serve_names, daemon=True).start()

    def add_host(self):
        self._hosts.append(Host(len(self._hosts) + 2, self._folder))
        return self._hosts[-1]

    def __exit__(self, *_):
        self._dns.close()

    def _serve_names(self):
        with contextlib.suppress(OSError):
            while True:
                query, asker = self._dns.recvfrom(512)
                self._dns.sendto(_dns_answer(query, self.names), asker)


def _dns_answer(query, names):
    """RFC 1035, for A records. As with a headless service, a name without hosts does not exist."""
    labels, end = [], 12
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode().lower())
        end += 1 + length
    hosts = names.get(".".join(labels), [])
    wants_ipv4 = query[end + 1 : end + 3] == b"\0\1"
    # A pointer to the question's name, type A, class IN, no time to live, and four bytes.
    start = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4)
    records = [start + socket.inet_aton(host.ip) for host in hosts if wants_ipv4]
    flags = 0x8580 if hosts else 0x8583
    header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
    return header + query[12 : end + 5] + b"".join(records)
