"""Hosts on one machine: each is a network and UTS namespace, which a sleeping process holds open."""

import os
import subprocess

from support import needs
from support.waiting import until


class Host:
    def __init__(self, name):
        needs.namespaces()
        self.name = name
        self._holder = subprocess.Popen(["unshare", "-nu", "sleep", "3600"])
        self.pid = self._holder.pid
        until(
            lambda: all(
                self._namespace(self.pid, kind) != self._namespace("self", kind) for kind in ("net", "uts")
            )
        )
        self.prefix = ["nsenter", "-t", str(self.pid), "-n", "-u"]
        self.run("hostname", name)
        self.ip("link set lo up")

    @staticmethod
    def _namespace(pid, kind):
        return os.readlink(f"/proc/{pid}/ns/{kind}")

    def run(self, *argv, input=None):
        subprocess.run([*self.prefix, *argv], check=True, input=input, text=True)

    def ip(self, *commands):
        self.run(needs.program("ip"), "-batch", "-", input="\n".join(commands))

    def cut_off(self):
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}"
            for hook in ("input", "output")
        )
        self.run(needs.program("nft"), "-f", "-", input="table inet cut {\n" + "\n".join(chains) + "\n}\n")

    def reconnect(self):
        self.run(needs.program("nft"), "delete", "table", "inet", "cut")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.kill()
        self._holder.wait()


class Hub(Host):
    """The others reach it, and each other, over its bridge. Nothing leads to the machine's own network."""

    address = "10.77.0.1"

    def __init__(self):
        super().__init__("hub")
        self._guests = 1
        self.ip("link add br0 type bridge", f"addr add {self.address}/24 dev br0", "link set br0 up")

    def connect(self, host):
        self._guests += 1
        port = f"port{self._guests}"
        self.ip(
            f"link add {port} type veth peer name eth0 netns {host.pid}", f"link set {port} master br0 up"
        )
        host.ip(f"addr add 10.77.0.{self._guests}/24 dev eth0", "link set eth0 up")
        return host
