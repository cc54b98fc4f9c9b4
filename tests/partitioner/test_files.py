import pytest

from partitioner.plumbing.files import replacing, write_atomically


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "a.txt"
    write_atomically(path, "old é")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("ne")
        raise OSError("full")
    assert path.read_bytes() == "old é".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_folders_are_made_and_links_are_written_through(tmp_path):
    real, link = tmp_path / "deep" / "real.bin", tmp_path / "link.bin"
    write_atomically(real, b"1")
    link.symlink_to(real)
    write_atomically(link, b"2")
    assert link.is_symlink()
    assert real.read_bytes() == b"2"
