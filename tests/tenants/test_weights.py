import json
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import pyinterp

DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()
ARRAYS = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES} | {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 4), np.float32),
    'odd "name"/é': np.ones(3, np.uint8),
}
WRITERS = {
    "safetensors": lambda path: save_file(ARRAYS, path, metadata={"format": "pt"}),
    "npz": lambda path: np.savez(path, **ARRAYS),
    "compressed.npz": lambda path: np.savez_compressed(path, **ARRAYS),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    path = tmp_path / f"my weights.{request.param}"
    WRITERS[request.param](path)
    return path


def safetensors_file(directory, header, data):
    text = json.dumps(header).encode()
    (directory / "w").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return directory / "w"


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_every_dtype_and_shape_is_read_and_outlives_the_file(path):
    weights = pyinterp.load_weights(path)
    path.write_bytes(b"")
    assert weights.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(np.from_dlpack(weights[name]), array, strict=True)


def test_weights_are_shared_with_a_tenant_that_cannot_change_them(path):
    weights = pyinterp.load_weights(path)
    with pyinterp.Interpreter() as tenant:
        tenant.prepare_main(weights=weights)
        assert tenant.eval("weights['float32'].data_ptr()") == weights["float32"].data_ptr()
        with pytest.raises(RuntimeError, match="frozen"):
            tenant.exec("weights['float32'][0].add_(1)")


def test_bfloat16_is_read(tmp_path):
    path = safetensors_file(tmp_path, {"w": entry("BF16", offsets=(0, 4))}, b"\x80\x3f\x20\xc0")
    weight = pyinterp.load_weights(path)["w"]
    assert (weight.dtype, weight.tolist()) == (pyinterp.bfloat16, [1.0, -2.5])


def test_fortran_order_and_big_endian_arrays_keep_their_values(tmp_path):
    array = np.arange(6).reshape(2, 3)
    np.savez(tmp_path / "w.npz", fortran=np.asfortranarray(array), big=array.astype(">f4"))
    for weight in pyinterp.load_weights(tmp_path / "w.npz").values():
        assert weight.tolist() == array.tolist()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        pyinterp.load_weights(tmp_path / "absent.npz")


def test_a_file_cut_at_any_point_is_refused(path):
    whole = path.read_bytes()
    for size in [*range(9, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"my weights.*truncated"):
            pyinterp.load_weights(path)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"w": entry(shape=[3])}, "has 8 bytes, but F32 .3. needs 12"),
        ({"w": entry("F8_E4M3")}, "dtype F8_E4M3"),
        ({"w": entry(shape=[-2])}, "valid dtype, shape"),
        ({"w": entry(shape=[0, 2**62, 2**62], offsets=[0, 0])}, "too large"),
        ({"w": entry(offsets=[0])}, "valid dtype, shape"),
        ({"w": 3}, "valid dtype, shape"),
        ({"w": entry(shape=[2**40], offsets=[0, 2**42])}, "truncated"),
        ({"w": entry(), "x": entry()}, "overlaps"),
    ],
)
def test_an_inconsistent_header_is_refused(tmp_path, header, cause):
    with pytest.raises(ValueError, match=cause):
        pyinterp.load_weights(safetensors_file(tmp_path, header, bytes(8)))


@pytest.mark.parametrize("array", [np.array([{}]), np.array(["text"]), np.ones(1, np.complex128)])
def test_an_array_that_is_no_tensor_is_named(tmp_path, array):
    np.savez(tmp_path / "w.npz", odd=array)
    with pytest.raises(ValueError, match="array 'odd'"):
        pyinterp.load_weights(tmp_path / "w.npz")


def test_other_formats_are_recognised(tmp_path):
    path = tmp_path / "model.bin"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    with pytest.raises(ValueError, match=r"torch\.save"):
        pyinterp.load_weights(path)
    for content in (b"", b"version https://git-lfs"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a safetensors or npz file"):
            pyinterp.load_weights(path)


@pytest.fixture
def sharded(tmp_path):
    homes = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(ARRAYS)}
    for shard in set(homes.values()):
        save_file({name: ARRAYS[name] for name in homes if homes[name] == shard}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}), "utf-8-sig")
    return index


def test_a_sharded_folder_and_its_index_give_every_tensor(sharded):
    for path in (sharded, sharded.parent):
        weights = pyinterp.load_weights(path)
        assert list(weights) == list(ARRAYS) and weights["scalar"].item() == 2.5


def test_a_folder_with_one_file_gives_that(tmp_path):
    save_file(ARRAYS, tmp_path / "adapter_model.safetensors")
    assert pyinterp.load_weights(tmp_path).keys() == ARRAYS.keys()


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ('{"weight_map": {"a": "gone.safetensors"}}', "'gone.safetensors', which is not beside"),
        ('{"weight_map": {"a": "model-00001-of-00002.safetensors"}}', "'a' in model-0.* lacks it"),
        ('{"weight_map": []}', "needs a weight_map"),
        ('{"weight_map": ', "not valid JSON"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(sharded, index, cause):
    sharded.write_text(index)
    with pytest.raises(ValueError, match=rf"index\.json: .*{cause}"):
        pyinterp.load_weights(sharded.parent)


def test_shards_with_no_index_are_not_taken_for_the_whole(sharded):
    sharded.unlink()
    with pytest.raises(ValueError, match="it has several"):
        pyinterp.load_weights(sharded.parent)
    next(sharded.parent.iterdir()).unlink()
    with pytest.raises(ValueError, match="one shard of several"):
        pyinterp.load_weights(sharded.parent)
