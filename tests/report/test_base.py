import errno
from pathlib import Path

import pytest

from qhar.report.base import write_files


def test_write_files_replaces_no_file_when_the_disk_is_full(tmp_path, monkeypatch):
    def write_or_fail(path, content, write_bytes=Path.write_bytes):
        if content == b"too long":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    html_path, json_path = tmp_path / "report.html", tmp_path / "result.json"
    write_files({html_path: b"old", json_path: b"old"})
    monkeypatch.setattr(Path, "write_bytes", write_or_fail)
    with pytest.raises(OSError, match="No space"):
        write_files({html_path: b"new", json_path: b"too long"})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old", b"old"]
