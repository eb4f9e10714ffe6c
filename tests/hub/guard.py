"""An audit hook that restricts a process to loopback connections."""

import sys


class Guard:
    """While `active`, rejects lookups of and connections to other hosts; `refused` lists them."""

    def __init__(self):
        self.active, self.refused = False, []
        sys.addaudithook(self)

    def __call__(self, event, args):
        if not self.active:
            return
        if event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = args[0]
        elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
            host = args[1][0]
        else:
            return
        if host not in ("127.0.0.1", "::1", "localhost"):
            self.refused.append(host)
            raise PermissionError(f"{host} is not loopback")
