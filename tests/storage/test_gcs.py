import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2.credentials import Credentials

from draftdock.findings.finding import DraftdockError
from draftdock.storage import open_store
from tests.support.loopback import refusing, serving
from tests.support.uploads import crc32c

pytest_plugins = ["tests.support.gcs"]

DATA = random.Random(0).randbytes(3 << 20)
ADDRESS = "gs://models/draft/v1"


@pytest.fixture(autouse=True)
def objects(gcs):
    gcs.put("draft/v1/model.safetensors", DATA)
    gcs.put("draft/v1/config.json", b'{"version": 1}')
    gcs.put("draft/v1/step 5/poids é#1?.bin", b"inner")
    gcs.put("draft/v10/other.json", b"{}")


@pytest.fixture
def sign_in(gcs, monkeypatch):
    """Leave emulator mode. The search for credentials is replaced, so it reaches no host."""

    def use(find):
        monkeypatch.setattr("google.auth.default", find)
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", gcs.url)
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")

    return use


def refusal(address=ADDRESS, name="config.json", offset=0):
    with pytest.raises(DraftdockError) as caught:
        open_store(address).read(name, offset, 4)
    assert caught.value.finding.unchecked
    return caught.value.finding


def test_a_prefix_lists_like_a_folder():
    store = open_store(ADDRESS + "/")
    sizes = {name: info.size for name, info in store.files.items()}
    assert sizes == {"config.json": 14, "model.safetensors": len(DATA)}
    assert (store.location, store.listing.folders) == (ADDRESS, ("step 5",))
    assert store.read("step 5/poids é#1?.bin", 1, 4) == b"nner"
    assert not store.list("absent").files
    assert open_store("gs://models").listing.folders == ("draft",)


def test_one_object_is_a_chosen_file():
    store = open_store(f"{ADDRESS}/model.safetensors")
    assert (store.location, store.chosen_file) == (ADDRESS, "model.safetensors")


def test_threads_get_their_own_ranges_and_nothing_more_is_served(gcs):
    store, starts = open_store(ADDRESS), range(0, len(DATA) - 1000, 99_991)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda start: store.read("model.safetensors", start, 1000), starts))
    assert parts == [DATA[start : start + 1000] for start in starts]
    assert gcs.served == 1000 * len(starts)


@pytest.mark.parametrize("name", ["config.json", "step 5/poids é#1?.bin"])
def test_a_replaced_object_is_listed_anew_but_never_mixed_in(gcs, name):
    store = open_store(ADDRESS)
    before = store.info(name)
    gcs.put(f"draft/v1/{name}", b"x" * before.size)
    folder, _, bare = name.rpartition("/")
    assert store.list(folder).files[bare].version != before.version
    with pytest.raises(DraftdockError, match="CKP070"):
        store.read(name, 0, 4)


@pytest.mark.parametrize(
    ("address", "code", "words"),
    [
        ("gs://", "CKP060", "bucket's name"),
        ("gs://<BUCKET_NAME>/draft", "CKP060", "bucket's name"),
        ("gs://models//v1", "CKP060", "empty"),
        ("gs://nodels/draft/v1", "CKP065", "bucket nodels does not exist"),
        ("gs://models/drafts", "CKP066", "Did you mean gs://models/draft?"),
        ("gs://models/draft/v", "CKP066", 'nothing under "draft/v"'),
    ],
)
def test_each_wrong_address_has_its_message(address, code, words):
    finding = refusal(address)
    assert finding.code == code
    assert words in f"{finding.message} {finding.hint}"


@pytest.mark.parametrize(("kind", "file"), [("list", ""), ("read", "config.json")])
@pytest.mark.parametrize(
    ("fault", "code"), [(401, "CKP068"), (403, "CKP067"), (400, "CKP069"), (503, "CKP061")]
)
def test_each_refusal_has_its_message(gcs, sign_in, kind, file, fault, code):
    credentials = Credentials("ya29.secret")
    credentials.refresh = lambda request: None
    sign_in(lambda scopes: (credentials, None))
    gcs.fail(kind, file, *[fault] * 10)
    finding = refusal()
    assert (finding.code, f"Injected {fault}" in finding.message) == (code, True)


def test_passing_faults_are_retried(gcs):
    left = gcs.fail("list", "", 429, "drop"), gcs.fail("read", "config.json", 503, "lose", 429)
    assert open_store(ADDRESS).read("config.json", 0, 14) == b'{"version": 1}'
    assert left == ([], [])


def test_an_unreachable_service_is_said_to_be(monkeypatch):
    with refusing() as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        finding = refusal()
    assert (finding.code, "unreachable: Connection refused" in finding.message) == ("CKP061", True)


def test_without_credentials_a_public_bucket_is_read_and_another_says_how_to_sign_in(
    gcs, sign_in, monkeypatch
):
    def find_none(scopes):
        raise DefaultCredentialsError('File {"private_key": "secret"} was not found.')

    sign_in(find_none)
    assert open_store(ADDRESS).read("config.json", 0, 14) == b'{"version": 1}'
    gcs.public = False
    finding = refusal()
    assert (finding.code, "No Google Cloud credentials" in finding.message) == ("CKP068", True)
    assert "gcloud auth application-default login" in finding.hint
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "secret"}')
    assert "names no file" in refusal().message
    assert "secret" not in repr(refusal())


def test_revoked_credentials_are_not_shown(sign_in):
    body = json.dumps({"error": "invalid_grant", "error_description": "secret"}).encode()
    with serving(lambda request: request.reply(400, body)) as url:
        keys = dict.fromkeys(("refresh_token", "client_id", "client_secret"), "secret")
        sign_in(lambda scopes: (Credentials(None, token_uri=url, **keys), None))
        finding = refusal()
    assert (finding.code, "secret" in repr(finding)) == ("CKP068", False)


def test_an_echoed_token_is_not_shown(gcs, sign_in):
    sign_in(lambda scopes: (Credentials("ya29.secret"), None))
    gcs.rewrite = lambda *reply: (403, {}, b"Not for ya29.secret")
    assert "Not for ***" in refusal().message


def test_a_server_that_ignores_range_is_not_misread(gcs):
    store = open_store(ADDRESS)
    gcs.rewrite = lambda *reply: (200, {}, DATA)
    assert store.read("model.safetensors", 8, 100) == DATA[8:108]
    with pytest.raises(DraftdockError, match="ignores Range"):
        store.read("model.safetensors", 2 << 20, 100)


def test_a_compressed_object_is_not_misread(gcs):
    store = open_store(ADDRESS)
    gcs.rewrite = lambda *reply: (200, {"x-goog-stored-content-encoding": "gzip"}, b"x" * 14)
    with pytest.raises(DraftdockError, match="gzip"):
        store.read("config.json", 0, 14)


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"[]"])
def test_a_portals_page_is_not_a_listing(gcs, body):
    gcs.rewrite = lambda *reply: (200, {}, body)
    assert refusal().code == "CKP069"


def test_a_listing_has_the_checksums_and_names_no_project_to_bill_unasked(gcs, monkeypatch):
    monkeypatch.setenv("DRAFTDOCK_BILLING_PROJECT", "acme")
    queries, handle = [], gcs.handle
    gcs.handle = lambda *request: queries.append(request[2]) or handle(*request)
    store = open_store(ADDRESS)
    assert store.files["config.json"].crc32c == crc32c(store.read("config.json", 0, 14))
    assert {"userProject" in query for query in queries} == {False}
