import shutil
import tracemalloc

import pytest
import zstandard
from mcap.writer import Writer

import messages as m
import robots as r
from amodal_recon.api import InputError, Settings, open_recording
from worlds import contents

ENTRIES = r.mounts() + r.motion(1) + r.camera(1) + r.laser(1)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = m.write_bag(tmp_path_factory.mktemp("plain") / "bag", ENTRIES)
    return contents(r.replayed(path)[0].volume)


def only_file(folder):
    return next(file for file in folder.iterdir() if file.name != "metadata.yaml")


@pytest.mark.parametrize("compression", [None, "file", "message"])
@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_folders_and_lone_files_give_the_same_map(tmp_path, expected, storage, compression):
    folder = m.write_bag(tmp_path / "bag", ENTRIES, storage, compression).rename(tmp_path / "a #1?")
    assert contents(r.replayed(folder)[0].volume) == expected
    assert contents(r.replayed(only_file(folder))[0].volume) == expected


def test_ros1(tmp_path, expected):
    assert (
        contents(r.replayed(m.write_bag(tmp_path / "a.bag", ENTRIES, "ros1"))[0].volume) == expected
    )


def test_a_split_bag_without_metadata_and_a_start_offset(tmp_path, expected):
    for part, name in enumerate(("run_9", "run_10")):
        entries = [entry for entry in ENTRIES if (entry[0] > 0.5) == part]
        shutil.move(only_file(m.write_bag(tmp_path / name, entries)), tmp_path)
    assert contents(r.replayed(tmp_path)[0].volume) == expected
    mapper, _ = r.replayed(tmp_path, start=0.6, duration=0.1, topics="/camera/depth/image_raw")
    assert mapper.trajectory()[:, 0] - m.EPOCH_S == pytest.approx([0.65])


def write_small_chunks(path):
    """With compressed chunks and a service event, as newer recorders write."""
    with path.open("wb") as file:
        writer, channels = Writer(file, chunk_size=50_000), {}
        writer.start("ros2")
        event = writer.register_schema("std_srvs/srv/Trigger_Event", "unknown", b"")
        writer.add_message(
            writer.register_channel("/a/_service_event", "cdr", event), m.EPOCH_S * 10**9, b"?", 0
        )
        for time_s, topic, message in sorted(ENTRIES, key=lambda entry: entry[0]):
            if topic not in channels:
                schema = writer.register_schema(message.__msgtype__, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            data = bytes(m.STORE.serialize_cdr(message, message.__msgtype__))
            writer.add_message(channels[topic], m.EPOCH_S * 10**9 + round(time_s * 1e9), data, 0)
        writer.finish()
    return path


def test_the_complete_part_of_a_cut_mcap_is_used(tmp_path, expected):
    path = write_small_chunks(tmp_path / "a.mcap")
    assert contents(r.replayed(path)[0].volume) == expected
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    mapper, recording = r.replayed(path)
    assert r.error_m(mapper) < 0.02 and "cut short" in recording.tally.notices[0]


@pytest.mark.parametrize(("storage", "repair"), [("sqlite3", "recover"), ("ros1", "reindex")])
def test_other_cut_bags_are_explained(tmp_path, storage, repair):
    path = m.write_bag(tmp_path / "a.bag", ENTRIES, storage)
    path = only_file(path) if path.is_dir() else path
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"cut short or damaged.*{repair}"):
        r.replayed(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello", "not a recording"),
        (b"\x89MCAP0\r\n", "no messages"),
        (zstandard.compress(b"hello"), "not a recording"),
    ],
)
def test_foreign_files(tmp_path, content, words):
    (tmp_path / "a.mcap").write_bytes(content)
    with pytest.raises(InputError, match=words):
        r.replayed(tmp_path)


def test_memory_does_not_grow_with_length(tmp_path):
    peaks, (*infos, image, _) = [], r.camera(0.1)
    for seconds in (10, 60):
        depth = [
            (
                i / 20,
                image[1],
                m.image(
                    image[2].data.view("u2").reshape(120, 160), "16UC1", "camera_optical", i / 20
                ),
            )
            for i in range(20 * seconds)
        ]
        path = m.write_bag(tmp_path / str(seconds), r.mounts() + infos + depth + r.motion(seconds))
        tracemalloc.start()
        with open_recording(path, Settings()) as recording:
            assert sum(1 for _ in recording.frames()) == 20 * seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2e6  # the longer bag holds 38 MB more
