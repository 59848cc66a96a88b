import errno
import sys

import pytest

from qhar.cli.output import print_result


def test_print_result_treats_einval_as_a_closed_pipe_only_on_windows(tmp_path, monkeypatch):
    def raise_einval(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    with (tmp_path / "out").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(file, "write", raise_einval)
        patch.setattr(sys, "stdout", file)
        patch.setattr(sys, "platform", "win32")
        assert print_result("text") is False
        patch.setattr(sys, "platform", "linux")
        with pytest.raises(OSError, match="Invalid argument"):
            print_result("text")
