"""The files of a ROS 1 or ROS 2 bag, as one stream of raw messages.

metadata.yaml is never read: the files say all that it does, and it is often lost or stale.
"""

import heapq
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import zstandard
from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from amodal_recon.errors import InputError
from amodal_recon.recordings.paths import natural_order
from amodal_recon.sensors.headers import Message
from amodal_recon.sensors.streams import Topic
from amodal_recon.sensors.tally import Tally

_NAME = re.compile(r"\.(mcap|db3|bag)(\.zstd?|\.active)?$", re.IGNORECASE)
_ZSTD, _MCAP, _SQLITE, _ROS1 = b"\x28\xb5\x2f\xfd", b"\x89MCAP", b"SQLite format 3", b"#ROSBAG"
MAX_MESSAGE_BYTES = 1 << 30


class Raw(NamedTuple):
    time_s: float  # when it was recorded
    topic: str
    data: bytes
    ros1: bool


class _File(Protocol):
    topics: list[Topic]
    span_s: tuple[float, float]

    def read(self, topics: Collection[str]) -> Iterator[Raw]: ...


def bag_paths(path: Path) -> list[Path]:
    if not path.is_dir():
        path = path.parent if path.name == "metadata.yaml" else path
        if not path.is_dir():
            return [path]
    found = {file for file in path.iterdir() if _NAME.search(file.name) and file.is_file()}
    # Playing a compressed bag leaves its decompressed copy beside it.
    return sorted((file for file in found if file.with_suffix("") not in found), key=natural_order)


def _type_name(name: str) -> str:
    name = name if "/msg/" in name else name.replace("/", "/msg/")
    return "tf2_msgs/msg/TFMessage" if name == "tf/msg/tfMessage" else name


class _Rosbags:
    def __init__(self, reader: rosbag1.Reader | rosbag2.Reader) -> None:
        self._reader = reader
        self.topics = [
            Topic(c.topic, _type_name(c.msgtype), c.msgcount) for c in reader.connections
        ]
        self.span_s = reader.start_time / 1e9, reader.end_time / 1e9

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        ros1 = isinstance(self._reader, rosbag1.Reader)
        if connections := [c for c in self._reader.connections if c.topic in topics]:
            for connection, time_ns, data in self._reader.messages(connections):
                yield Raw(time_ns / 1e9, connection.topic, data, ros1)


class _Mcap:
    """Read with `mcap`, which also takes ROS 1 messages and files that were cut short."""

    def __init__(self, path: Path, tally: Tally) -> None:
        self._path, self._tally = path, tally
        try:
            with path.open("rb") as file:
                summary = SeekingReader(file).get_summary()
        except Exception:
            summary = None
        self._indexed = bool(summary and summary.statistics and summary.chunk_indexes)
        if summary and summary.statistics and self._indexed:
            numbers, schemas = summary.statistics, summary.schemas
            self.topics = [
                Topic(c.topic, _type_name(schemas[c.schema_id].name), count)
                for c in summary.channels.values()
                if c.schema_id and (count := numbers.channel_message_counts.get(c.id))
            ]
            self.span_s = numbers.message_start_time / 1e9, numbers.message_end_time / 1e9
            return
        topics: dict[str, Topic] = {}
        self.span_s = float("inf"), 0.0
        for type_name, raw in self._scan():
            topics.setdefault(raw.topic, Topic(raw.topic, type_name)).count += 1
            self.span_s = min(self.span_s[0], raw.time_s), max(self.span_s[1], raw.time_s)
        self.topics = list(topics.values())

    def _scan(self) -> Iterator[tuple[str, Raw]]:
        schemas, channels = {0: ""}, {}
        with self._path.open("rb") as file:
            try:
                for record in StreamReader(file, record_size_limit=MAX_MESSAGE_BYTES).records:
                    if isinstance(record, records.Schema):
                        schemas[record.id] = _type_name(record.name)
                    elif isinstance(record, records.Channel):
                        channels[record.id] = record
                    elif isinstance(record, records.Message):
                        channel = channels[record.channel_id]
                        yield schemas[channel.schema_id], _raw(channel, record)
            except Exception:
                self._tally.note(f"{self._path.name} is cut short; its complete part was used.")

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        if not any(topic.name in topics for topic in self.topics):
            return
        if not self._indexed:
            yield from (raw for _, raw in self._scan() if raw.topic in topics)
            return
        with self._path.open("rb") as file:
            reader = SeekingReader(file, record_size_limit=MAX_MESSAGE_BYTES)
            for _, channel, record in reader.iter_messages(list(topics)):
                yield _raw(channel, record)


def _raw(channel: records.Channel, record: records.Message) -> Raw:
    return Raw(
        record.log_time / 1e9, channel.topic, record.data, channel.message_encoding == "ros1"
    )


@cache
def _types(ros1: bool) -> Any:
    """The messages that we read are the same in every distribution, so no definition is needed."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if "tf2_msgs/msg/TFMessage" not in store.types:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
    return store


class BagFiles:
    def __init__(self, paths: list[Path], stack: ExitStack, tally: Tally) -> None:
        self._stack, self._tally = stack, tally
        self._files: dict[Path, _File] = {}
        failures = []
        for path in paths:
            try:
                self._files[path] = self._open(path, path)
            except InputError as error:
                failures.append(error)
                tally.note(f"A part of the bag was left out: {error}")
        self.topics: dict[str, Topic] = {}
        for topic in (topic for file in self._files.values() for topic in file.topics):
            self.topics.setdefault(topic.name, Topic(topic.name, topic.type)).count += topic.count
        spans = [f.span_s for f in self._files.values() if any(t.count for t in f.topics)]
        if not spans:
            raise (
                failures[0]
                if failures
                else InputError(
                    f"{paths[0]} holds no messages: it is empty, or was cut short at its start."
                )
            )
        self.start_s, self.end_s = min(span[0] for span in spans), max(span[1] for span in spans)

    def _open(self, path: Path, shown: Path) -> _File:
        with path.open("rb") as file:
            magic = file.read(16)
        if not magic:
            raise InputError(f"{shown} is empty.")
        try:
            if magic.startswith(_ZSTD) and path == shown:
                plain = self._scratch() / path.stem
                with zstandard.open(path, "rb") as source, plain.open("wb") as target:
                    shutil.copyfileobj(source, target)
                return self._open(plain, shown)
            if magic.startswith(_MCAP):
                return _Mcap(path, self._tally)
            if magic.startswith(_SQLITE):
                # rosbags goes by the suffix, and puts the path into a URI unescaped.
                link = self._scratch() / "bag.db3"
                link.symlink_to(path.resolve())
                return _Rosbags(self._stack.enter_context(rosbag2.Reader(link)))
            if magic.startswith(_ROS1):
                return _Rosbags(self._stack.enter_context(rosbag1.Reader(path)))
        except (InputError, OSError):
            raise
        except Exception:  # the readers raise whatever their parsers do
            repair = "`rosbag reindex`" if magic.startswith(_ROS1) else "sqlite3's `.recover`"
            advice = "" if magic.startswith(_ZSTD) else f", or repair it with {repair}"
            raise InputError(f"{shown} is cut short or damaged: copy it again{advice}.") from None
        raise InputError(f"{shown} is not a recording: give a bag (.mcap, .db3, .bag) or a folder.")

    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="amodal-")))

    def _read(self, path: Path, topics: Collection[str]) -> Iterator[Raw]:
        try:
            yield from self._files[path].read(topics)
        except Exception:
            self._tally.note(f"{path.name} is damaged; what comes before the damage was used.")

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        """In order of recording. Only files that overlap in time are read at once."""
        group: list[Iterator[Raw]] = []
        end_s = 0.0
        for path, file in sorted(self._files.items(), key=lambda item: item[1].span_s):
            if file.span_s[0] >= end_s - 1e-6:
                yield from heapq.merge(*group, key=lambda raw: raw.time_s)
                group = []
            group.append(self._read(path, topics))
            end_s = max(end_s, file.span_s[1])
        yield from heapq.merge(*group, key=lambda raw: raw.time_s)

    def messages(
        self, topics: list[str], most: int | None = None
    ) -> Iterator[tuple[float, Message]]:
        """With their times of recording, passing over damaged ones."""
        for raw in islice(self.read(topics), most):
            with suppress(InputError):
                yield raw.time_s, self.decode(raw)

    def decode(self, raw: Raw) -> Message:
        store, data, type_name = _types(raw.ros1), raw.data, self.topics[raw.topic].type
        try:
            if raw.ros1:
                return store.deserialize_ros1(data, type_name)
            if data[:4] == _ZSTD:
                if zstandard.frame_content_size(data) > MAX_MESSAGE_BYTES:
                    raise ValueError
                data = zstandard.decompress(data, MAX_MESSAGE_BYTES)
            return store.deserialize_cdr(data, type_name)
        except Exception:
            raise InputError("the message is damaged.") from None
