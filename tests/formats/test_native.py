import os
import pickle
import pickletools
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings

import ecmem
from ecmem.formats import safe_pickle, sealed
from ecmem.memory import saving
from tests.comparisons import assert_same_memory
from tests.probes import ROOT, python
from tests.twins import ACTIONS, constant, counting_memory, histories, play, two_values

FILE = Path("memory.pkl")


@settings(max_examples=60)
@given(histories)
def test_a_loaded_memory_goes_on_as_the_saved_one_does(history):
    memory, slow = play(history)
    memory.update_priorities(memory.ids()[::2], memory.ids()[::2] + 0.5)
    memory.add([-1], [0], 0, [-2], False, False, stream="open")
    memory.sweep(two_values, rule="twin")
    memory.save(FILE)
    loaded, draws = ecmem.load_memory(FILE), []
    for each in (memory, loaded):
        each.add([-2], [0], 1, [-3], False, False, stream="open")
        each.add(slow.steps[-1]["next_obs"], [0], 1, [-4], False, False)
        draws.append([each.sample(9), each.sample(9, prioritized=True)])
        draws[-1].append(each.sample_targets(9, two_values, rule="twin", window=3))
    np.testing.assert_equal(*draws)
    assert_same_memory(memory, loaded)


def test_a_nearly_empty_memory_makes_a_small_file():
    for lengths in ([], [10]):
        counting_memory(lengths, capacity=5_000_000).save(FILE)
        assert FILE.stat().st_size < 4000
        assert (len(ecmem.load_memory(FILE)), ecmem.load_memory(FILE).capacity) == (
            sum(lengths),
            5e6,
        )


def test_plain_pickle_reads_the_file_without_ecmem():
    counting_memory([3]).save(FILE)
    script = (
        "import pickle, sys; sys.modules['ecmem'] = sys.modules['gymnasium'] = None;"
        "saved = pickle.load(open('memory.pkl', 'rb'));"
        "print(saved['format_version'], saved['columns']['reward'], saved['next_row'])"
    )
    assert python("-c", script).stdout == "3 [1. 1. 1.] [ 1  2 -1]\n"


def test_neither_saving_nor_loading_makes_a_second_copy():
    memory = ecmem.EpisodicMemory(400, spaces.Box(0, 255, (100_000,), np.uint8), ACTIONS)
    memory.add_episode(np.ones((451, 100_000), np.uint8), np.zeros((450, 1)), np.zeros(450), True)
    tracemalloc.start()
    memory.save(FILE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * FILE.stat().st_size
    assert (
        not ecmem.load_memory(FILE).graph.store.columns["obs"].flags.owndata
    )  # the file's own bytes


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_save_that_breaks_off_leaves_the_earlier_file(killed):
    counting_memory([3]).save(FILE)
    script = (
        "import resource, signal; from tests.twins import counting_memory\n"
        "memory = counting_memory([9000], capacity=9000)\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "memory.save('memory.pkl')"
    )
    result = python("-c", script)
    assert len(ecmem.load_memory(FILE)) == 3
    if killed:
        assert result.returncode < 0
    else:
        assert "File too large: 'memory.pkl'" in result.stderr
        assert os.listdir() == ["memory.pkl"]


def test_every_cut_and_every_flipped_byte_is_named():
    counting_memory([3]).save(FILE)
    whole = FILE.read_bytes()
    for length in range(len(whole)):
        FILE.write_bytes(whole[:length])
        with pytest.raises(ecmem.InputError, match=r"memory\.pkl is cut short"):
            ecmem.load_memory(FILE)
        FILE.write_bytes(whole[:length] + bytes([whole[length] ^ 4]) + whole[length + 1 :])
        with pytest.raises(ecmem.InputError, match=r"memory\.pkl is corrupted"):
            ecmem.load_memory(FILE)


def test_a_newer_format_is_named():
    sealed.write(FILE, saving.contents(counting_memory([3])) | {"format_version": 4})
    with pytest.raises(ecmem.InputError, match=r"newer format .* upgrade"):
        ecmem.load_memory(FILE)


@pytest.mark.parametrize(
    "change",
    [
        {"next_row": np.int32([1, 99, -1])},
        {"next_row": np.int32([1, 0, -1])},
        {"next_row": np.int32([2, 2, -1])},
        {"final_rows": np.int32([0])},
        {"capacity": 2},
        {"capacity": 10**15},
        {"oldest_row": 1},
        {"open_episodes": {0: 0}},
        {"priorities": np.array([1.0, -1, 1]), "priorities_given": np.ones(3, bool)},
        {"columns": {}},
        {"rng": None},
        {"observation_space": {"type": "Discrete", "n": -1, "start": 0, "dtype": "int64"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_contents_that_do_not_fit_together_are_refused(change):
    sealed.write(FILE, saving.contents(counting_memory([3])) | change)
    with pytest.raises(ecmem.InputError, match=r"memory\.pkl"):
        ecmem.load_memory(FILE)


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_names_another_callable_is_refused_unrun(protocol):
    FILE.write_bytes(pickle.dumps({"format": Calls(os.mkdir, ("ran",))}, protocol))
    with pytest.raises(ecmem.InputError, match="mkdir, which is not allowed"):
        ecmem.load_memory(FILE)
    assert not Path("ran").exists()


RECONSTRUCT, EMPTY, _ = np.zeros(1).__reduce__()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"\x80\x05\x96" + struct.pack("<Q", 2**45) + b"..", "claims more than its 13 bytes"),
        (b"\x80\x05\x95" + struct.pack("<Q", 2**45) + b"N.", "claims more than its 13 bytes"),
        (b"\x80\x05Nr\xff\xff\xff\x7f.", "claims 2,147,483,647 objects"),
        (
            pickle.dumps(Calls(RECONSTRUCT, EMPTY, (1, (2**40,), np.dtype("f8"), False, b""))),
            "claims 8,796,093,022,208 bytes and holds 0",
        ),
        (pickle.dumps(Calls(np.ndarray, ((2**40,),))), "not an ecmem memory"),
        (pickle.dumps(np.array([None])), "holds a ndarray"),
        (b"\x80\x05" + b"]" * 200 + b"a" * 199 + b".", "limit of 64"),
        (b"PK\x03\x04 some archive", "corrupted or cut short"),
        (b"step,return\n1,2\n", "is a table with no column of observations"),
    ],
    ids=range(9),
)
def test_a_small_file_with_large_claims_is_refused(contents, message):
    FILE.write_bytes(contents)
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.load_memory(FILE)


@pytest.mark.parametrize("protocol", range(6))
def test_the_safe_reader_gives_what_pickle_gives(protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    arrays = [cube, cube.T, cube.transpose(1, 0, 2), cube[::2, 1], cube.astype(">i4"), cube[:0]]
    contents = {"arrays": arrays, "rest": (np.float32(1.5), np.array(True), "é", b"\xff", 2**70)}
    FILE.write_bytes(pickle.dumps(contents, protocol))
    with FILE.open("rb") as file:
        np.testing.assert_equal(safe_pickle.read("a file", file), contents)


@pytest.mark.parametrize(
    ("major", "module"), [(1, "numpy.core.numeric"), (2, "numpy._core.numeric")]
)
def test_files_from_numpy_1_and_2_load(major, module):
    """Both are `counting_memory([3, 4], capacity=5)`, swept with a value of 2."""
    path = ROOT / f"tests/data/memory_numpy{major}.pkl"
    assert module in [argument for _, argument, _ in pickletools.genops(path.read_bytes())]
    expected = counting_memory([3, 4], capacity=5)
    expected.sweep(constant(2))
    assert_same_memory(ecmem.load_memory(path), expected)


def test_paths_with_spaces_accents_and_a_tilde_work(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    counting_memory([3]).save("~/mes données/é.pkl")
    assert (tmp_path / "mes données/é.pkl").exists()
    assert len(ecmem.load_memory("~/mes données/é.pkl")) == 3
