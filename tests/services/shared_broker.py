"""One Kafka broker for a whole test run, started only when a test asks for it.

pytest's main process owns it, since that outlives every xdist worker.
"""

import os
import threading
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from scripts.kafka import Broker, missing_program

VARIABLE = "TALLYSTREAM_TEST_KAFKA"


class SharedBroker:
    def __init__(self):
        self.why_mock = None
        self._broker = None
        self._server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False, allow_none=True)
        self._server.register_function(self._address, "address")
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        if self._broker:
            self._broker.close()

    def _address(self):
        given = os.environ.get(VARIABLE)
        if given == "mock":
            self.why_mock = f"{VARIABLE}=mock"
            return None
        if given:
            return given
        if program := missing_program():
            self.why_mock = f"{program} is not installed"
            return None
        self._broker = self._broker or Broker()
        self._broker.start()
        return self._broker.address


def broker_address(url):
    """Ask the SharedBroker at `url` for the real broker's address: None if there is none."""
    with ServerProxy(url) as owner:
        return owner.address()
