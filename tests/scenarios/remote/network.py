"""A private network, made of namespaces, whose hosts can be cut off. The machine's own is not touched."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

ROUTER = "10.77.0.1"
"""Where the calling thread, and all that it starts without a prefix, are to be found."""

_CLONE_NEWNET = 0x40000000


def _run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, text=True, **options)


class Network:
    """Packets vanish in the router, so neither end is told."""

    def __init__(self, resources):
        self._resources, self._hosts = resources, 0
        _run("ip", "-batch", "-", input=f"link set lo up\naddress add {ROUTER}/32 dev lo\n")
        with open("/proc/sys/net/ipv4/ip_forward", "w") as setting:
            setting.write("1")
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; ip saddr . ip daddr @cuts drop; }}\n"
            for hook in ("prerouting", "postrouting")
        )
        cuts = "set cuts { type ipv4_addr . ipv4_addr; }"
        _run("nft", "-f", "-", input=f"table ip partition {{\n{cuts}\n{''.join(chains)}}}\n")

    def plug_in(self, machine):
        """What is started on the machine from now on has a namespace and an address of its own."""
        self._hosts += 1
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._resources.enter_context(holder).stdout.readline()
        subnet, port = f"10.77.{self._hosts}", f"port{self._hosts}"
        machine.host, machine.prefix = f"{subnet}.2", ("nsenter", "--net", f"--target={holder.pid}")
        outside = [
            f"link add name {port} type veth peer name eth0 netns {holder.pid}",
            f"address add {subnet}.1/24 dev {port}",
            f"link set {port} up",
        ]
        inside = [
            f"address add {machine.host}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {subnet}.1",
        ]
        _run("ip", "-batch", "-", input="\n".join(outside))
        _run(*machine.prefix, "ip", "-batch", "-", input="\n".join(inside))
        return machine

    def cut(self, sender, receiver):
        """In that direction only."""
        _run("nft", f"add element ip partition cuts {{ {sender} . {receiver} }}")

    def isolate(self, machine):
        for other in ROUTER, *(f"10.77.{number}.2" for number in range(1, self._hosts + 1)):
            self.cut(machine.host, other)
            self.cut(other, machine.host)

    def heal(self):
        _run("nft", "flush set ip partition cuts")


@contextmanager
def private_network():
    """Moves the calling thread into the router's namespace."""
    if missing := [tool for tool in ("ip", "nft", "unshare", "nsenter") if not shutil.which(tool)]:
        pytest.skip(f"Partitions need {', '.join(missing)}")
    libc = ctypes.CDLL(None, use_errno=True)
    with ExitStack() as resources:
        before = resources.enter_context(open("/proc/thread-self/ns/net"))
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(
                f"Partitions need root, to make network namespaces: {os.strerror(ctypes.get_errno())}"
            )
        resources.callback(libc.setns, before.fileno(), _CLONE_NEWNET)
        yield Network(resources)
