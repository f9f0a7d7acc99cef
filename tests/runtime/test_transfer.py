"""`store copy`, `store backup` and `store restore`."""

import shutil
import zipfile

import pytest

from tallystream.clickhouse.server import ServerStore
from tests import orders
from tests.support import Work


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """An embedded store with settled and dirty buckets, rejects and parked messages."""
    work = Work(tmp_path_factory.mktemp("source"))
    work.write(orders.PROJECT)
    orders.load_products(work)
    work.sent = orders.load_orders(work, 1)
    with work.open() as db:
        work.sent += orders.feed_orders(work, db, 2)
        work.group = db.group("orders")
    work.backup = work.folder / "shop.zip"
    work.cli("store", "backup", work.backup)
    return work


def project(folder, store=None):
    work = Work(folder, store)
    work.write(orders.PROJECT)
    return work


def assert_goes_on_from(source, target):
    assert orders.numbers(target) == orders.recount(source.sent)
    assert target.rows("sql", "SELECT count() AS n FROM orders")[0]["n"] > 100
    target.cli("load", "orders", shutil.copy(source.folder / "1.jsonl", target.folder))
    assert target.status("orders").items() >= {"arrived": 601, "rejected": 1}.items()
    sent = source.sent + orders.load_orders(target, 3)
    assert orders.numbers(target) == orders.recount(sent)
    with target.open() as db:
        assert db.group("orders") != source.group


@pytest.mark.parametrize("cluster", [None, "sharded"])
@pytest.mark.long(but="None")
def test_an_interrupted_copy_is_finished_by_the_next(source, front, tmp_path, cluster):
    target = project(tmp_path, {"url": front.url, "cluster": cluster})
    copy = ["store", "copy", front.url, *(["--cluster", cluster] if cluster else [])]
    front.fault("partial_insert", "`_raw`", times=1)
    assert source.cli(*copy, check=False).status == 1
    assert "has not finished" in target.cli("query", "revenue", check=False).err
    assert "Copied and verified" in source.cli(*copy).err
    assert "holds these rows already" in source.cli(*copy).err
    assert_goes_on_from(source, target)
    assert "nothing is overwritten" in source.cli(*copy, check=False).err


def test_a_copy_that_differs_in_one_value_is_not_published(source, front, monkeypatch):
    write_native = ServerStore.write_native

    def corrupting(self, table, columns, data):
        write_native(self, table, columns, data.replace(b"shop 1", b"shop 7", 1))

    monkeypatch.setattr(ServerStore, "write_native", corrupting)
    result = source.cli("store", "copy", front.url, check=False)
    assert result.status == 1
    assert "differs from its source" in result.err


def test_a_backup_is_restored_under_another_name(source, tmp_path):
    target = project(tmp_path, {"database": "other"})
    assert "Restored and verified" in target.cli("store", "restore", source.backup).err
    assert_goes_on_from(source, target)
    assert (
        "nothing is overwritten" in target.cli("store", "restore", source.backup, check=False).err
    )


def test_a_backup_overwrites_no_file_and_is_private(source):
    before = source.backup.read_bytes()
    assert source.cli("store", "backup", source.backup, check=False).status == 2
    assert source.backup.read_bytes() == before
    assert source.backup.stat().st_mode & 0o077 == 0


def test_a_damaged_backup_is_refused(source, tmp_path):
    target, file = project(tmp_path), tmp_path / "bad.zip"
    whole = source.backup.read_bytes()
    with zipfile.ZipFile(source.backup) as archive:
        member = max(archive.infolist(), key=lambda each: each.compress_size)
    middle = member.header_offset + member.compress_size // 2
    for data in (b"", b"text", whole[:-100], whole[:middle] + bytes(9) + whole[middle + 9 :]):
        file.write_bytes(data)
        assert "is damaged" in target.cli("store", "restore", file, check=False).err
    target.cli("store", "restore", source.backup)
    assert orders.numbers(target) == orders.recount(source.sent)


def test_mistakes_are_named(tmp_path):
    work = project(tmp_path)
    for arguments, advice in [
        (["backup", "new.zip"], "no embedded store"),
        (["restore", "absent.zip"], "Cannot read absent.zip"),
        (["copy", "tcp://user:secret@127.0.0.1:9000"], "expected http://"),
    ]:
        result = work.cli("store", *arguments, check=False)
        assert result.status == 2
        assert advice in result.err
        assert "secret" not in result.err
