"""Checkpoints as people have them, for --load, --map and gatherctl."""

import json
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import gatherd
from support.arrays import arange, assert_same
from support.gatherctl import Gatherctl
from support.servers import BIN, ROOT, Server, memory_used, refusal

X = arange(3, 4)
INDEX = "model.safetensors.index.json"

both_flags = pytest.mark.parametrize("flag", ["--load", "--map"])


@pytest.fixture
def ctl(tmp_path):
    with Server() as server:
        yield Gatherctl(server.address, tmp_path)


def served(*flags):
    with Server(*flags) as server, gatherd.connect(server.address) as gd:
        return {tensor.name: np.asarray(gd.run(tensor)).flat[0] for tensor in gd.tensors()}


def refused(*flags):
    return refusal("--listen=127.0.0.1:0", *flags)


def save(path, **values):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.full(2, value) for name, value in values.items()}, path)


def save_index(path, shards):
    path.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": shards}))


def save_sharded(folder, value, shard="model-{}.safetensors", index=INDEX):
    shards = {name: shard.format(f"0000{n}-of-00002") for n, name in enumerate("ab", 1)}
    for name, file in shards.items():
        save(folder / file, **{name: value})
    save_index(folder / index, shards)
    return [folder / file for file in shards.values()]


def save_raw(path, **tensors):
    """Each is a dtype code, a shape, and bytes or the size of a hole."""
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        size = data if isinstance(data, int) else len(data)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, _, data in tensors.values():
            file.seek(data, os.SEEK_CUR) if isinstance(data, int) else file.write(data)
        file.truncate()


def save_in_cache(hub, model, commit, value):
    folder = hub / f"models--{model}"
    save(folder / "blobs" / f"hash{value}", a=value)
    (folder / "snapshots" / commit).mkdir(parents=True)
    (folder / "snapshots" / commit / "model.safetensors").symlink_to(f"../../blobs/hash{value}")
    (folder / "refs").mkdir(exist_ok=True)
    (folder / "refs" / "main").write_text(commit)
    return folder


@both_flags
def test_only_picks_tensors(tmp_path, flag):
    save(tmp_path / "m.safetensors", **{f"layer.{n}.weight": n for n in range(9)}, é=9, b=10)
    np.save(tmp_path / "x[0].npy", X + 11)
    patterns = ["--only", "layer.[12].*", "--only", "[ab]", "--only", "x[0]"]
    expected = {"layer.1.weight": 1, "layer.2.weight": 2, "b": 10, "x[0]": 11}
    assert served(flag, tmp_path, *patterns) == expected
    assert served(flag, tmp_path, "--only=?") == {"é": 9, "b": 10}
    message = refused(flag, tmp_path, *patterns, "--only", "8.weight")
    assert 'matches "8.weight"; there are "layer.8.weight", ' in message
    assert "and 7 more" in message


def test_what_is_not_chosen_or_is_mapped_takes_no_memory(tmp_path):
    save_raw(tmp_path / "a.safetensors", huge=("U8", [2**37], 2**37), small=("U8", [2], b"\7\7"))
    save_raw(tmp_path / "b.safetensors", other=("U8", [2**37], 2**37))
    limit = "--memory-limit=64MiB"
    assert served("--load", tmp_path, limit, "--only=small") == {"small": 7}
    assert "--map serves a file in place" in refused("--load", tmp_path, limit)
    np.save(tmp_path / ".x.npy", X)
    flags = ["--map", tmp_path, "--load", tmp_path / ".x.npy", limit]
    with Server(*flags) as server, gatherd.connect(server.address) as gd:
        assert gd.tensor("huge")[[0, -1]].tolist() == [0, 0]
        assert_same(gd.tensor(".x")[:], X)
        assert memory_used(gd) < 2**24


def test_map_takes_any_file_whose_bytes_are_in_order(tmp_path):
    def write(name, descr, fortran_order, shape):
        with (tmp_path / f"{name}.npy").open("wb") as file:
            header = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.write(np.arange(np.prod(shape)).astype(descr).tobytes())

    write("column", "<i4", True, (3, 1))
    write("bytes", ">u1", False, (2, 2))
    write("empty", ">f8", True, (2, 0, 2))
    odd = ("I64", [2], np.array([5, 6]).tobytes())
    save_raw(tmp_path / "m.safetensors", one=("U8", [], b"\1"), odd=odd, none=("F32", [0], b""))
    with Server("--map", tmp_path) as server, gatherd.connect(server.address) as gd:
        for file in tmp_path.glob("*.npy"):
            assert gd.run(gd.tensor(file.stem)).tolist() == np.load(file).tolist()
            os.close(os.open(file, os.O_WRONLY | os.O_NONBLOCK))  # No lease keeps writers out.
        assert gd.tensor("odd")[[1, 0]].tolist() == [6, 5]
        assert gd.run(gd.tensor("none")).shape == (0,)

    for array, cause in [(np.asfortranarray(X), "Fortran"), (X.astype(">i2"), "big-endian")]:
        np.save(tmp_path / "x.npy", array)
        message = refused("--map", tmp_path)
        assert cause in message
        assert "use --load, or save x.astype(x.dtype.newbyteorder('<'), order='C')" in message


def test_flags_that_contradict_each_other(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert "both --load and --map" in refused("--load", tmp_path, "--map", tmp_path / "x.npy")
    assert "--only needs" in refused("--only=x")
    assert "--load-device needs --load" in refused("--map", tmp_path, "--load-device=cuda:0")


def test_sighup_changes_mapped_and_loaded_files_in_one_step_or_not_at_all(tmp_path):
    def replace(name, value):
        save(tmp_path / ".new", **{name: value})
        (tmp_path / ".new").rename(tmp_path / f"{name}.safetensors")

    for name in ("loaded", "mapped", "same"):
        replace(name, 0)
    flags = [f"--map={tmp_path}/{name}.safetensors" for name in ("mapped", "same")]
    flags += [f"--load={tmp_path}/loaded.safetensors"]
    with Server(*flags) as server, gatherd.connect(server.address) as gd:
        generation = gd.tensor("same").generation
        replace("mapped", 1)
        (tmp_path / "loaded.safetensors").write_bytes(b"")
        server.reload()
        assert gd.tensor("mapped")[0] == 0
        replace("loaded", 1)
        server.reload()
        assert [tensor[0] for tensor in gd.tensors()] == [1, 1, 0]
        assert gd.tensor("same").generation == generation


@both_flags
def test_an_index_says_where_each_tensor_is(tmp_path, flag):
    first, second = save_sharded(tmp_path, 1)
    save(first, a=1, b=2, unlisted=3)
    save(tmp_path / "model-00001-of-00001.safetensors", a=4, b=4)  # From an earlier save.
    save(tmp_path / "head.safetensors", head=5)
    assert served(flag, tmp_path / INDEX) == {"a": 1, "b": 1, "unlisted": 3}
    assert served(flag, tmp_path) == {"a": 1, "b": 1, "unlisted": 3, "head": 5}

    save(second, c=1)
    assert f'{second}: it lacks tensor "b"' in refused(flag, tmp_path)
    second.unlink()
    assert f"{second}: this shard is missing" in refused(flag, tmp_path, "--only=a")
    assert served(flag, first, "--only=a") == {"a": 1}


def test_without_an_index_the_numbers_show_a_missing_shard(tmp_path):
    _, second = save_sharded(tmp_path, 1)
    (tmp_path / INDEX).unlink()
    assert served("--load", tmp_path) == {"a": 1, "b": 1}
    second.rename(tmp_path / "model-00000-of-00002.safetensors")
    assert served("--load", tmp_path) == {"a": 1, "b": 1}
    (tmp_path / "model-00000-of-00002.safetensors").unlink()
    assert f"{second}: this shard is missing" in refused("--load", tmp_path)


def test_a_bad_index_is_refused(tmp_path):
    save(tmp_path / "outside.safetensors", a=1)
    (index := tmp_path / "model" / INDEX).parent.mkdir()
    for shard in ["../outside.safetensors", str(tmp_path / "outside.safetensors"), "", 7]:
        save_index(index, {"a": shard})
        assert 'the shard of "a" is no file in its folder' in refused("--load", index)
    for text, cause in [("{", "not valid JSON"), ("[]", "no weight_map")]:
        index.write_text(text)
        assert cause in refused("--load", index.parent).split(INDEX)[-1]


def test_a_variant_gives_way_to_the_plain_weights(tmp_path):
    save(tmp_path / "x.safetensors", a=1)
    save(tmp_path / "x.fp16.safetensors", a=2)
    save(tmp_path / "x.ema.safetensors", b=3)  # Other tensors, so no variant.
    assert served("--load", tmp_path) == {"a": 1, "b": 3}
    assert served("--load", tmp_path / "x.fp16.safetensors") == {"a": 2}
    (tmp_path / "x.safetensors").rename(tmp_path / "x.bf16.safetensors")
    assert "pass only one of these files" in refused("--load", tmp_path)


@pytest.mark.parametrize("shard", ["model.fp16-{}.safetensors", "model-{}.fp16.safetensors"])
def test_sharded_variants(tmp_path, shard):
    index = "model.safetensors.index.fp16.json"
    plain, half = save_sharded(tmp_path, 1), save_sharded(tmp_path, 2, shard, index)
    assert served("--load", tmp_path / index) == {"a": 2, "b": 2}
    assert served("--load", tmp_path) == {"a": 1, "b": 1}
    half[0].unlink()
    assert served("--load", tmp_path) == {"a": 1, "b": 1}
    plain[0].unlink()
    assert f"such as {tmp_path / index}" in refused("--load", tmp_path)


@both_flags
def test_a_cache_stands_for_the_current_snapshot_of_its_only_model(tmp_path, flag):
    save_in_cache(tmp_path / "hub", "org--first", "f1", 1)
    with Server(flag, tmp_path) as server, gatherd.connect(server.address) as gd:
        assert gd.tensor("a")[0] == 1
        model = save_in_cache(tmp_path / "hub", "org--first", "e2", 2)
        server.reload()
        assert gd.tensor("a")[0] == 2
    save_in_cache(tmp_path / "hub", "org--second", "f1", 3)
    assert 'in it: "models--org--first", "models--org--second"' in refused(flag, tmp_path)
    assert served(flag, model) == {"a": 2}
    (model / "refs" / "main").unlink()
    assert 'in it: "snapshots/e2", "snapshots/f1"' in refused(flag, model)


def test_a_folder_without_tensor_files_says_what_to_pass(tmp_path):
    (tmp_path / "pytorch_model.bin").touch()
    assert 'save "pytorch_model.bin" with safetensors' in refused("--load", tmp_path)
    save(tmp_path / "unet" / "model.safetensors", a=1)
    assert 'pass one of the folders in it: "unet"' in refused("--load", tmp_path)


def save_mixed(folder):
    save_raw(
        folder / "m.safetensors",
        w4=("F4", [2, 3], b"abc"),
        w6=("F6_E2M3", [4], b"def"),
        future=("F2_E1M0", [4], b"g"),
        w_scale=("F8_E8M0", [2], b"\x7f\x80"),
        e4=("F8_E4M3FNUZ", [2], b"\x40\x48"),
        e5=("F8_E5M2FNUZ", [2], b"\x40\x44"),
    )
    np.save(folder / "words.npy", np.array(["cat"]))


@both_flags
def test_a_dtype_that_is_lacking_stops_only_those_who_ask_for_it(tmp_path, flag):
    save_mixed(tmp_path)
    dtypes = {"e4": "float8_e4m3fnuz", "e5": "float8_e5m2fnuz", "w_scale": "float8_e8m0fnu"}
    with Server(flag, tmp_path) as server, gatherd.connect(server.address) as gd:
        assert [tensor.name for tensor in gd.tensors()] == list(dtypes)
        for name, dtype in dtypes.items():
            assert_same(gd.tensor(name)[:], np.array([1, 2], getattr(ml_dtypes, dtype)))
        with pytest.raises(KeyError, match="4-bit elements are packed"):
            gd.tensor("w4")
        assert (
            "it is string" in Gatherctl(server.address, tmp_path).run("get", "words", code=3).stderr
        )
        server.reload()
        skipped = {line["tensor"] for line in server.logged("skipped a tensor")}
        assert skipped == {"future", "w4", "w6", "words"}
    assert served(flag, tmp_path, "--only=w*").keys() == {"w_scale"}
    assert "6-bit elements are packed" in refused(flag, tmp_path, "--only=e4", "--only=w6")
    assert "it is string" in refused(flag, tmp_path / "m.safetensors", flag, tmp_path / "words.npy")


def test_gatherctl_puts_a_checkpoint_and_lists_by_pattern(ctl, tmp_path):
    def names(*arguments):
        return [tensor["name"] for tensor in ctl.json(*arguments)]

    _, second = save_sharded(tmp_path / "model", 1)
    assert names("put", "--only", "[b]", "model") == ["b"]
    assert names("put", f"model/{INDEX}") == ["a", "b"]
    assert ctl.json("put", "renamed", "model", "--only", "a")["name"] == "renamed"
    assert ctl.json("get", "renamed")["values"] == [1, 1]
    assert names("ls", "[ar]*", "b") == ["a", "b", "renamed"]
    assert names("ls", "--only", "?") == ["a", "b"]
    assert 'there are "renamed", "a", "b"' in ctl.run("ls", "name", code=3).stderr
    assert 'there are "a", "b"' in ctl.run("put", "model", "--only=c", code=3).stderr
    assert '("a", "b"); pick one with --only' in ctl.run("put", "x", "model", code=2).stderr
    assert "put NAME DATA" in ctl.run("put", "x", code=2).stderr
    second.unlink()
    assert second.name in ctl.run("put", "model", code=3).stderr

    save_mixed(tmp_path)
    assert 'skipped "w4": dtype "F4"' in ctl.run("put", "m.safetensors", "--only=w*").stderr
    assert names("ls", "w*") == ["w_scale"]
    assert "packed" in ctl.run("put", "x", "m.safetensors", "--only=w4", code=2).stderr


@pytest.mark.extras
def test_the_example_serves_only_the_word_embedding_of_a_real_checkpoint():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    name, ids = "embeddings.word_embeddings.weight", [101, 7592, 30521]
    script = ROOT / "docs" / "examples" / "word_embeddings.sh"
    env = os.environ | {"PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with Server(program=script, env=env) as server, gatherd.connect(server.address) as gd:
        [table] = gd.tensors()
        assert table.name == name
        assert_same(np.asarray(table[ids]), load_file(path)[name][ids])
        assert memory_used(gd) < table.nbytes / 4
    assert served("--load", Path(path).parents[2], "--only", name).keys() == {name}
