"""Sends the lines in its job's payload to the worker, and exits without reading a reply."""

import json
import os
import socket
import sys

text = json.load(sys.stdin)
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(os.environ["FED_SOCKET"])
    connection.shutdown(socket.SHUT_RD)
    connection.sendall(b"x" * (10 << 20) if text == "flood" else text.encode())
