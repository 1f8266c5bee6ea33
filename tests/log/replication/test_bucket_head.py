"""Reading the object `head`. None of this needs a bucket."""

import pytest

from moorlog.errors import Damaged
from moorlog.log.replication.bucket_head import BucketHead
from moorlog.storage.object_store import File, Folder


@pytest.mark.parametrize("data", [b"", b"<html>", b"\x81\xa7unknown" + b"\x91" * 5000], ids=len)
def test_a_malformed_head_is_damage(data, tmp_path):
    with pytest.raises(Damaged):
        BucketHead.read(Folder(tmp_path), File(data, "1"))
