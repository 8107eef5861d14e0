import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient

import imshard
from imshard.errors import RunError, UsageError
from imshard.gallery import Gallery
from imshard.views import guard, server
from tests.support import build, encoded, fill, picture, wait_until

TOKEN = "a-token-of-enough-letters"
TABS = ("map", "clusters", "outliers", "duplicates", "label", "overview")


def client_of(store, **options):
    return TestClient(server.create_app(Gallery(store), **options), base_url="http://localhost:8000")


@pytest.fixture
def client(own_store):
    return client_of(own_store)


@pytest.fixture
def query(album):
    return album.photos / "green" / "5.jpg"


@pytest.fixture
def image(album, query):
    return str(Gallery(album.store).ids_of([str(query)])[0])


def ids_in(response):
    assert response.status_code == 200, response.text
    return [each["id"] for each in response.json()["results"]]


def test_a_search_by_id_or_upload_gives_what_the_library_does(client, album, query, image):
    expected = [str(each) for each in imshard.open(album.store).search(query, 6)["id"].to_pylist()]
    assert ids_in(client.get("/api/search", params={"id": image, "k": 6})) == expected
    assert ids_in(client.post("/api/search?k=6", content=query.read_bytes())) == expected


def test_marks_and_regions_change_a_search(client, image):
    first = ids_in(client.get("/api/search", params={"id": image}))
    assert first[1] not in ids_in(client.get("/api/search", params={"id": image, "unlike": first[1]}))
    assert first[-1] in ids_in(client.get("/api/search", params={"like": first[-1], "k": 3}))
    assert ids_in(client.get("/api/search", params={"id": image, "region": "0,0,80,60"})) != first


def test_labels_are_saved_and_filter_as_plain_values(client, own_store, image):
    label = 'it\'s "x"); DROP TABLE images; --'
    assert ids_in(client.get("/api/search", params={"id": image, "label": label})) == []
    assert client.post("/api/labels", json={"labels": {image: label}}).json() == {"saved": 1}
    assert ids_in(client.get("/api/search", params={"id": image, "label": label})) == [image]
    assert client.get("/api/facets").json()["labels"] == [{"value": label, "count": 1}]
    assert imshard.open(own_store).images()["label"].drop_null().to_pylist() == [label]


@pytest.mark.parametrize(
    ("method", "address", "body", "status", "words"),
    [
        ("POST", "/api/search", b"", 415, "empty"),
        ("POST", "/api/search", b"plain words", 415, "not a picture"),
        ("POST", "/api/search", encoded(picture(1, (300, 300)))[:900], 415, "cannot be decoded"),
        ("POST", "/api/search", b"P5 30000 30000 255 ", 413, "limit"),
        ("POST", "/api/search?region=1,2", encoded(picture(1)), 400, "region"),
        ("POST", "/api/search?region=900,900,9,9", encoded(picture(1)), 400, "region"),
        ("GET", "/api/search", None, 400, "`id`"),
        ("GET", "/api/search?id=7", None, 404, "No image has the id 7"),
        ("GET", "/api/search?id=9999999999999999999", None, 404, "No image"),
        ("GET", "/api/search?id=photos/red/1.jpg", None, 422, "query.id"),
        ("GET", "/api/search?like=photos/red/1.jpg", None, 422, "query.like"),
        ("GET", "/api/search?id=7&where=true", None, 422, "query.where"),
        ("GET", "/api/search?id=7&k=0", None, 422, "query.k"),
        ("GET", "/api/images?cluster=1 OR 1", None, 422, "query.cluster"),
        ("GET", "/api/images/1.jpg/preview", None, 422, "path.id"),
        ("GET", "/static/%2e%2e/server.py", None, 404, "Not Found"),
        ("GET", "/tabs/other", None, 404, "overview"),
        ("POST", "/api/labels", b'{"labels": {"7": ["cat"]}}', 422, "labels"),
        ("POST", "/api/labels", b'{"labels": {"7": 3}}', 422, "labels"),
        ("POST", "/api/labels", b'{"labels": {"7": "\\ud800"}}', 422, "labels"),
        ("POST", "/api/labels", b'{"labels": {"7": "cat"}}', 404, "No image"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_request_gets_a_clear_refusal(client, method, address, body, status, words):
    response = client.request(method, address, content=body, headers={"content-type": "application/json"})
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_an_upload_past_the_limit_is_refused_whether_or_not_it_says_its_length(client, monkeypatch, query):
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 100)
    for content in (query.read_bytes(), iter([query.read_bytes()])):
        response = client.post("/api/search", content=content)
        assert response.status_code == 413 and "limit" in response.json()["detail"]
    assert client.post("/api/labels", content=iter([b" " * 200])).status_code == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.test:8000"},
        {"host": "localhost.other.test"},
        {"host": "[::1"},
        {"origin": "http://other.test"},
        {"origin": "http://localhost:9000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_write(client, own_store, image, headers):
    assert client.get(f"/api/images/{image}/thumbnail", headers=headers).status_code == 403
    assert client.post("/api/labels", json={"labels": {image: "cat"}}, headers=headers).status_code == 403
    assert not (own_store / "annotations").exists()


def test_the_page_itself_and_a_forwarded_port_are_answered(client):
    for host in ("localhost:9999", "127.0.0.1:8000", "[::1]:8000"):
        response = client.get("/api/facets", headers={"host": host, "origin": f"http://{host}"})
        assert response.status_code == 200 and "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_a_token_guards_every_address(album):
    client = client_of(album.store, token=TOKEN)
    for address in ("/", "/?token=wrong", "/?token=é", "/api/status", "/static/page.js", "/openapi.json"):
        assert client.get(address).status_code == 401
    assert client.get("/api/status", headers={"authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert TOKEN not in str(client.get("/", params={"token": TOKEN}).url)
    assert client.get("/api/status").status_code == 200
    assert client.get("/api/status", headers={"origin": "http://other.test"}).status_code == 403


def test_serving_is_refused_before_anything_listens(album):
    options = {"host": "127.0.0.1", "port": 0, "token": None, "ready": pytest.fail}
    with pytest.raises(UsageError, match="needs a token"):
        server.serve(album.store, **options | {"host": "0.0.0.0"})
    with pytest.raises(UsageError, match="at least 16"):
        server.serve(album.store, **options | {"token": "short"})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(RunError, match="--port"):
        server.serve(album.store, **options | {"port": taken.getsockname()[1]})


@pytest.mark.parametrize("kind", ["trained", "vectors", "emptied"])
def test_every_kind_of_store_is_served(kind, request):
    client = client_of(request.getfixturevalue(kind))
    for address in ("/", "/docs", *(f"/tabs/{tab}" for tab in TABS)):
        assert client.get(address).status_code == 200
    images = client.get("/api/images").json()["images"]
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        assert all(each["description"] for each in methods.values())
        if "get" in methods and path != "/api/search" and (images or "{id}" not in path):
            response = client.get(path.format(id=images and images[0]["id"]))
            pictured = path.endswith(("thumbnail", "preview"))
            allowed = {"trained": [200], "vectors": [404 if pictured else 200], "emptied": [200, 503]}[kind]
            assert response.status_code in allowed, path
    for each in images[:1]:
        assert ids_in(client.get("/api/search", params={"id": each["id"]}))[0] == each["id"]


def test_a_damaged_snapshot_leaves_the_last_good_one_in_use(client, own_store, caplog):
    (own_store / "snapshots" / "00000002.json").write_text("{")
    assert [client.get("/api/status").json()["snapshot"] for _ in range(2)] == [1, 1]
    assert caplog.text.count("Staying with snapshot 1") == 1


def test_searches_go_on_while_index_publishes_and_then_find_the_new_images(serve, own_store, tmp_path, image):
    added = fill(tmp_path / "more", range(900, 903))[0]
    with serve(own_store) as address, httpx.Client(base_url=address, timeout=60) as client:

        def search_until_followed(_):
            return wait_until(lambda: client.get(f"/api/search?id={image}").raise_for_status().json()["snapshot"] == 2)

        with ThreadPoolExecutor(3) as pool:
            searches = pool.map(search_until_followed, range(3))
            build(tmp_path / "more", own_store)
            assert all(searches)
        assert client.post("/api/search", content=added.read_bytes()).json()["results"][0]["path"] == str(added)


def test_once_everything_is_labelled_the_doubted_labels_are_suggested(trained, tmp_path):
    client = client_of(shutil.copytree(trained, tmp_path / "store"))
    bare = [each["id"] for each in client.get("/api/images?count=99").json()["images"] if not each["label"]]
    assert {each["id"] for each in client.get("/api/suggestions").json()["images"]} <= set(bare)
    client.post("/api/labels", json={"labels": dict.fromkeys(bare, "other")})
    suggested = client.get("/api/suggestions").json()
    assert suggested["doubted"] and suggested["images"][0]["path"].endswith("green/3.jpg")


def test_labels_that_another_process_saves_are_taken_up(client, own_store, image):
    assert ids_in(client.get("/api/search", params={"id": image, "label": "late"})) == []
    imshard.open(own_store).label({int(image): "late"})
    client.get("/api/status")
    assert client.get(f"/api/images/{image}").json()["label"] == "late"
    assert ids_in(client.get("/api/search", params={"id": image, "label": "late"})) == [image]


@pytest.mark.parametrize("nothing", [None, " "])
def test_an_empty_label_takes_one_back(client, image, nothing):
    before = client.get(f"/api/images/{image}").json()["label"]
    for label, shown in (("mine", "mine"), (nothing, before)):
        assert client.post("/api/labels", json={"labels": {image: label}}).json() == {"saved": 1}
        assert client.get(f"/api/images/{image}").json()["label"] == shown
