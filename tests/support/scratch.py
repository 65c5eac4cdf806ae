"""Where tests keep their files."""

import os
import shutil
import tempfile

_MEMORY, _ROOM = "/dev/shm", 4 * 2**30


def scratch_root():
    """A folder in memory if the machine has a roomy one. No test cuts the power, so none needs to wait for a disk."""
    is_usable = os.access(_MEMORY, os.W_OK) and not os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC
    return _MEMORY if is_usable and shutil.disk_usage(_MEMORY).free > _ROOM else tempfile.gettempdir()
