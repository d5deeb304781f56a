"""A distant server on any machine: a proxy on loopback that delays whatever its clients send."""

import select
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress

HOST = "127.0.0.1"


def relay(source, sink, delay):
    """As on a wire, each chunk arrives `delay` after it was sent, however many are ahead of it."""
    under_way = deque()
    with suppress(OSError):
        while True:
            wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
            if select.select([source], [], [], wait)[0]:
                if not (chunk := source.recv(2**18)):
                    break
                under_way.append((time.monotonic() + delay, chunk))
            while under_way and under_way[0][0] <= time.monotonic():
                sink.sendall(under_way.popleft()[1])
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def serve(port, target_port, delay):
    listener = socket.create_server((HOST, port))
    print("ready to accept connections", flush=True)
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, target_port))
        for source, sink, seconds in (client, server, delay), (server, client, 0):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=relay, args=(source, sink, seconds), daemon=True).start()


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
