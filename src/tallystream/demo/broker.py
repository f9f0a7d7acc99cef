"""librdkafka's mock cluster, through its C interface.

The Python client can start one too, but then every topic has four partitions.
"""

from ctypes import CDLL, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from typing import Any

from confluent_kafka import cimpl

PRODUCER = 0


def _call(name: str, returns: Any, *arguments: object) -> Any:
    # The extension module links to librdkafka, so its handle finds that library's symbols.
    function = getattr(CDLL(cimpl.__file__), f"rd_kafka_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


class MockBroker:
    """Speaks the real protocol on loopback, and keeps about 5 MB a partition."""

    def __init__(self) -> None:
        error = create_string_buffer(512)
        size = c_size_t(len(error))
        settings = _call("conf_new", c_void_p)
        _call("conf_set", c_int, settings, b"log_level", b"2", error, size)
        self._owner = _call("new", c_void_p, PRODUCER, settings, error, size)
        if not self._owner:
            raise RuntimeError(error.value.decode())
        self._cluster = _call("mock_cluster_new", c_void_p, self._owner, 1)
        _call("mock_group_initial_rebalance_delay_ms", None, self._cluster, 0)
        # Clients ask the controller for a topic's id, and by default no broker is the controller.
        _call("mock_set_controller_id", None, self._cluster, 1)
        self.address: str = _call("mock_cluster_bootstraps", c_char_p, self._cluster).decode()

    def create_topic(self, name: str, partitions: int) -> None:
        if code := _call("mock_topic_create", c_int, self._cluster, name.encode(), partitions, 1):
            raise RuntimeError(f"Cannot create {name}: {_call('err2str', c_char_p, code).decode()}")

    def close(self) -> None:
        if self._cluster:
            _call("mock_cluster_destroy", None, self._cluster)
            _call("destroy", None, self._owner)
            self._cluster = None
