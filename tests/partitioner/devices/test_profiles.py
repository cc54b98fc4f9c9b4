import re

import pytest

from partitioner.core.device import Device
from partitioner.core.errors import DeviceError, ProfileError
from partitioner.devices import example_profiles, load_profile

PROFILE = """\
format = 1
name = "npu"
backend = "ORT:CPU"
exclude_ops = ["Erf", "Softmax"]
types = ["float32", "int8"]
static_shapes = true
precision = "fp16"
memory = "6 GiB"

[ops.Pad.attributes]
mode = ["constant"]

[costs]
launch = "2 ms"
"""
EXPECTED = Device(
    "npu",
    "ORT:CPU",
    exclude_ops=["Erf", "Softmax"],
    static_shapes=True,
    precision="fp16",
    memory=6 * 2**30,
    types=["float32", "int8"],
    ops={"Pad": {"attributes": {"mode": "constant"}}},
    costs={"launch": 0.002},
)


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "my npu é.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_profile(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PROFILE,
        PROFILE.encode("utf-8-sig"),
        PROFILE.encode("utf-16"),
        PROFILE.replace("\n", "\r\n"),
        PROFILE.replace("\n", "\r"),
        PROFILE.replace(" ", "\N{NO-BREAK SPACE}"),
        PROFILE.replace("static_shapes", "Static-Shapes").replace("[costs]", "[Costs]"),
        PROFILE.replace('["Erf", "Softmax"]', '"Erf, Softmax"'),
        PROFILE.replace('["float32", "int8"]', '["FP32", "i8"]').replace("fp16", "Float16"),
        PROFILE.replace("6 GiB", "6gib").replace("true", '"yes"').replace("format = 1", ""),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "cr", "nbsp", "key case", "one string", "type names", "loose"],
)
def test_a_profile_reads_the_same_however_it_is_typed(load, content):
    assert load(content) == EXPECTED


def test_the_name_defaults_to_the_files(load):
    assert load('backend = "cpu"').name == "my npu é"


@pytest.mark.parametrize(
    ("typed", "nbytes"),
    [("1.5GB", 1_500_000_000), ("512 MiB", 2**29), ("6G", 6 * 2**30), ("1_000", 1000), (4e9, 4 * 10**9)],
)
def test_sizes(typed, nbytes):
    assert Device("a", "CPU", memory=typed).memory == nbytes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exclude_ops", "exlude_ops", "'exlude_ops' is not a key. Did you mean 'exclude_ops'?"),
        ("launch", "lunch", "'costs.lunch' is not a key. Did you mean 'launch'?"),
        ("Pad.attributes", "Pad", "'ops.Pad.mode' is not a key"),
        ('["constant"]', "{ min = 3, max = 1 }", "'ops.Pad.attributes.mode' must be"),
        ('["constant"]', "[]", "allows no value"),
        ("6 GiB", "1,5 GB", "'memory' must be a size"),
        ('"6 GiB"', "-1", "'memory' must be a size"),
        ('"6 GiB"', "true", "'memory' must be a size"),
        ("fp16", "int8", "'precision' must be 'fp16', 'bf16' or 'fp32'"),
        ("float32", "flaot32", "Did you mean 'float32'"),
        ("true", '"maybe"', "'static_shapes' must be true or false"),
        ('backend = "ORT:CPU"', "", "names no backend"),
        ('"npu"', "npu", "line 2"),
        ('name = "npu"', 'name = "npu"\nNAME = "b"', "given twice"),
        ("format = 1", "format = 2\nnew_key = 1", "format 2, and this release reads format 1"),
        ("[costs]", "[options]\nmax_rank = 4\n[costs]", "'max_rank' stands under [options]"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(ProfileError, match=re.escape(message)) as raised:
        load(PROFILE.replace(old, new))
    assert "my npu é.toml" in str(raised.value)


def test_files_that_are_no_profiles(load, tmp_path):
    with pytest.raises(ProfileError, match="line 2 is not UTF-8"):
        load(b"\n# caf\xe9")
    with pytest.raises(ProfileError, match="No such file"):
        load_profile(tmp_path / "absent.toml")
    with pytest.raises(ProfileError, match="example:edge-npu"):
        load_profile("example:npu")


def test_a_device_object_is_checked_like_a_file():
    with pytest.raises(DeviceError, match="Device 'a': 'only_ops' must be a list of names"):
        Device("a", "CPU", only_ops=[1])
    assert Device("a", "CPU", only_ops="Relu").only_ops == ("Relu",)


def test_the_examples_load_by_name_and_by_path():
    examples = example_profiles()
    assert len(examples) >= 3
    for name, path in examples.items():
        assert load_profile(name) == load_profile(path)
