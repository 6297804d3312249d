from dataclasses import dataclass, replace
from secrets import token_hex

import pytest
from pyarrow.fs import FileSystem

from catchfm.config import load_config, portable
from catchfm.errors import UserError
from catchfm.sources import buckets
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert, load_events
from tests.sources.reading import converted, listed, table_of
from tests.sources.servers import ACCESS_KEY, PASSWORD, object_store

CLAIMS = b"subject_id,time,code\n1,2010-01-01,1629\n"


@dataclass
class Site:
    bucket: str
    endpoint: str

    def url(self, prefix="may 2020", login=f"{ACCESS_KEY}:{PASSWORD}@"):
        options = f"endpoint_override={self.endpoint}&scheme=http&region=us-east-1"
        return f"s3://{login}{self.bucket}/{prefix}?{options}"

    def put(self, files):
        store, _ = FileSystem.from_uri(self.url("", login="") + "&allow_bucket_creation=true")
        store.create_dir(self.bucket)
        for name, content in files.items():
            with store.open_output_stream(f"{self.bucket}/may 2020/{name}", compression=None) as stream:
                stream.write(content)

    def put_folder(self, folder):
        self.put({file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()})


@pytest.fixture(scope="module")
def endpoint():
    with object_store() as started:
        yield started


@pytest.fixture
def site(endpoint):
    return Site(f"site-{token_hex(4)}", endpoint)


@pytest.fixture
def data(site, tmp_path):
    return DataConfig(source="table", path=site.url(), cache=str(tmp_path / "cache"))


def test_the_omop_demo_gives_the_same_events_as_its_files(public_data, site, data, tmp_path):
    demo = public_data / "omop-mimic-iv-demo"
    site.put_folder(demo)
    from_files = converted(tmp_path, "omop", demo)
    events = convert(replace(data, source="omop"), tmp_path / "out")
    assert table_of(events) == table_of(from_files)
    assert events.info == from_files.info
    assert not list((tmp_path / "cache").iterdir())


def test_a_meds_dataset_is_read(site, data, tmp_path):
    site.put_folder(converted(tmp_path, "table", {"a.csv": CLAIMS}).path)
    assert listed(load_events(replace(data, source="meds"))) == {"1": ["2010-01-01 1629"]}


def test_one_object_and_people_below_the_prefix_are_read(site, data):
    site.put(
        {"a.csv": CLAIMS, "members.csv": b"subject_id,sex\n1,F\n", "_temporary/b.csv": CLAIMS.replace(b"1,", b"2,")}
    )
    for path in (site.url(), site.url("may 2020/a.csv")):
        events = load_events(replace(data, path=path, people=site.url("may 2020/members.csv")))
        assert listed(events) == {"1": ["Gender/F", "2010-01-01 1629"]}


def test_the_cache_follows_content_and_a_hit_downloads_nothing(site, data, monkeypatch):
    site.put({"a.csv": CLAIMS})
    first = load_events(data)
    site.put({"a.csv": CLAIMS.replace(b"1629", b"1570")})
    assert listed(load_events(data)) == {"1": ["2010-01-01 1570"]}
    site.put({"a.csv": CLAIMS})
    monkeypatch.delattr(buckets.Bucket, "download")
    assert load_events(data) == first


def test_an_object_that_changes_while_it_is_read_is_not_cached(site, data, tmp_path, monkeypatch):
    site.put({"a.csv": CLAIMS})
    copy = buckets.shutil.copyfileobj
    monkeypatch.setattr(buckets.shutil, "copyfileobj", lambda *ends: (copy(*ends), site.put({"a.csv": b"new"})))
    with pytest.raises(UserError, match="changed while it was read"):
        load_events(data)
    assert not list((tmp_path / "cache").iterdir())


def test_no_credential_is_stored_and_errors_name_the_object(site, tmp_path):
    site.put({"a.csv": CLAIMS})
    keys = ["data.source=table", f"data.path={site.url()}", f"data.cache={tmp_path}"]
    config = load_config(None, keys, with_model=False)
    assert portable(config)["data"]["path"] == site.url(login="")
    load_events(config.data)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert site.bucket.encode() in stored and b"s3cr" not in stored and ACCESS_KEY.encode() not in stored
    site.put({"b.csv": b"subject_id,time\n1,2010-01-01\n"})
    with pytest.raises(UserError, match=rf"^s3://{site.bucket}/may 2020/b.csv has no column code"):
        load_events(config.data)
    with pytest.raises(UserError, match="holds no file"):
        load_events(replace(config.data, path=site.url("may")))
