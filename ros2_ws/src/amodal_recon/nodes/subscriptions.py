"""Follows the ROS graph: subscribes to what is wanted, with the QoS that its publishers offer."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from amodal_recon.sensors.streams import is_measurement

Key = tuple[str, str, bool, bool]  # topic, type, reliable, latched


class Subscriptions:
    """`receive` gets each message's topic, type, class and serialised bytes."""

    def __init__(
        self, node: Node, qos: str, receive: Callable[[str, str, Any, bytes], None]
    ) -> None:
        self._node, self._qos, self._receive = node, qos, receive
        self._offers: dict[str, list[Any]] = {}
        self._open: dict[Key, Any] = {}

    def published(self, matters: Callable[[str, str], bool]) -> dict[str, str]:
        """The type of each topic that has a publisher, among the names and types that matter."""
        self._offers = {
            name: [
                each
                for each in self._node.get_publishers_info_by_topic(name)
                if matters(name, each.topic_type)
            ]
            for name, kinds in self._node.get_topic_names_and_types()
            if any(matters(name, kind) for kind in kinds)
        }
        return {name: offers[0].topic_type for name, offers in self._offers.items() if offers}

    def keep(self, wanted: dict[str, str]) -> None:
        """Subscribe to these of the published topics, and drop the other published ones.

        A subscription outlives its publisher, so that a driver's restart loses nothing.
        """
        keys = {key for name, kind in wanted.items() for key in self._keys(name, kind)}
        for key in self._open.keys() - keys:
            if self._offers.get(key[0]):
                self._node.destroy_subscription(self._open.pop(key))
        for key in keys - self._open.keys():
            name, kind, reliable, latched = key
            package, _, class_name = kind.split("/")
            message = getattr(import_module(f"{package}.msg"), class_name)
            profile = QoSProfile(depth=30 if is_measurement(kind) else 200)
            if not reliable:
                profile.reliability = ReliabilityPolicy.BEST_EFFORT
            if latched:
                profile.durability = DurabilityPolicy.TRANSIENT_LOCAL
            callback = partial(self._receive, name, kind, message)
            self._open[key] = self._node.create_subscription(
                message, name, callback, profile, raw=True
            )

    def _keys(self, name: str, kind: str) -> set[Key]:
        offers = [offer.qos_profile for offer in self._offers[name]]
        # Best effort loses large messages, but is all that a best-effort publisher matches.
        reliable = [offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers]
        if is_measurement(kind):
            chosen = all(reliable) if self._qos == "match" else self._qos == "reliable"
            return {(name, kind, chosen, False)}
        if name.endswith("/tf"):  # a lost pose is bridged, but one being resent stalls all after it
            return {(name, kind, False, False)}
        # What is sent once has to be had from each publisher, and may safely come twice.
        latched = [offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers]
        keys = {
            (name, kind, sure, True) for sure, kept in zip(reliable, latched, strict=True) if kept
        }
        return keys if all(latched) else {*keys, (name, kind, all(reliable), False)}


class Audience:
    """Tells when a publisher gains a subscriber, even in place of one that left."""

    def __init__(self, node: Node, publisher: Any) -> None:
        self._node, self._publisher = node, publisher
        self._known: set[bytes] = set()
        self.count = 0

    def has_grown(self) -> bool:
        before, self.count = self.count, self._publisher.get_subscription_count()
        infos = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
        known, self._known = self._known, {bytes(info.endpoint_gid) for info in infos}
        return self.count > before or bool(self._known - known)
