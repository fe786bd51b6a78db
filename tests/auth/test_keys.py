"""The provider's keys, and ours."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from mcp_ext_core import HostError
from tests.auth.setting import KEY, RESOURCE, ROBOT, ask_for_token, call_with, enterprise, machines, protected, refusal
from tests.support.hosts import hosting
from tests.support.identity_provider import identity_provider, new_key


@pytest.fixture
def own_provider():
    with identity_provider() as provider, protected(enterprise(provider)) as url:
        yield provider, lambda **changes: ask_for_token(url, assertion=provider.assertion(RESOURCE, **changes))


@pytest.fixture
def wait(monkeypatch):
    """Stops the cache's clock, and returns a function that moves it on."""
    now = [0]
    monkeypatch.setattr("mcp_ext_plugins.auth.keys.monotonic", lambda: now[0])
    return lambda seconds: now.insert(0, now[0] + seconds)


def test_keys_are_cached_and_follow_rotation_at_once(own_provider):
    provider, redeem = own_provider
    assert ([redeem().status_code for _ in range(3)], provider.key_fetches) == ([200] * 3, 1)
    provider.rotate(rsa.generate_private_key(65537, 2048))
    assert (redeem(algorithm="RS256").status_code, provider.key_fetches) == (200, 2)
    provider.rotate()
    assert (redeem(header={"kid": None}).status_code, provider.key_fetches) == (200, 3)


def test_a_withdrawn_key_stops_working(own_provider, wait):
    provider, redeem = own_provider
    [(key_id, key)] = provider.keys.items()
    assert redeem().status_code == 200
    provider.keys.clear()
    provider.rotate()
    wait(301)
    assert refusal(redeem(key=key, header={"kid": key_id})) == (400, "invalid_grant")


def test_a_flood_of_unknown_key_ids_causes_one_fetch(own_provider, wait):
    provider, redeem = own_provider
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda number: redeem(key=new_key(), header={"kid": str(number)}), range(40))
        assert {refusal(reply) for reply in replies} == {(400, "invalid_grant")}
    assert (redeem().status_code, provider.key_fetches) == (200, 1)
    provider.rotate()
    wait(5)
    assert (redeem().status_code, provider.key_fetches) == (200, 2)


def test_a_provider_that_is_down_is_outlasted_for_an_hour_and_not_hammered(own_provider, wait):
    provider, redeem = own_provider
    assert redeem().status_code == 200
    provider.is_down = True
    wait(600)
    assert ([redeem().status_code for _ in range(3)], provider.key_fetches) == ([200] * 3, 2)
    wait(3600)
    assert refusal(redeem()) == (503, "temporarily_unavailable")
    provider.is_down = False
    wait(5)
    assert redeem().status_code == 200


@pytest.mark.filterwarnings("ignore:The RSA key is 1024 bits")
def test_a_weak_key_is_not_trusted(own_provider):
    provider, redeem = own_provider
    provider.rotate(rsa.generate_private_key(65537, 1024))
    assert refusal(redeem(algorithm="RS256")) == (400, "invalid_grant")


def key_file():
    return Path(os.environ["XDG_DATA_HOME"], "mcp-ext", "signing-key.json")


def test_our_key_is_made_once_and_is_private(provider):
    with protected(enterprise(provider)) as url:
        token = provider.access_token(url, RESOURCE)
    assert (key_file().stat().st_mode & 0o777, [*key_file().parent.iterdir()]) == (0o600, [key_file()])
    with protected(enterprise(provider)) as url:
        assert call_with(token, url).status == 200


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda path: path.chmod(0o644), "other users"), (lambda path: path.write_text(""), "damaged")],
)
def test_a_spoilt_key_file_stops_the_start(provider, spoil, message):
    hosting(enterprise(provider)).asgi()
    spoil(key_file())
    with pytest.raises(HostError, match=message):
        hosting(enterprise(provider)).asgi()


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, 200),
        ({"signing_key": f"{KEY}\n"}, 200),
        ({"signing_key": KEY.upper()}, 401),
        ({"resource": "https://mcp.example.com/other"}, 401),
        ({"issuers": [{"issuer": "https://next.example.com"}]}, 401),
        ({"clients": [{"id": "next", "secret": KEY}]}, 401),
    ],
    ids=["replica", "pasted key", "other key", "other resource", "issuer removed", "client removed"],
)
def test_a_token_works_wherever_the_config_would_still_grant_it(provider, url, changes, status):
    token = provider.access_token(url, RESOURCE)
    with protected(enterprise(provider, **{"signing_key": KEY} | changes)) as second:
        assert call_with(token, second).status == status
    assert not key_file().exists()


def test_a_machine_loses_its_tokens_with_its_scopes_or_its_extension(provider, url):
    token = ask_for_token(url, ROBOT).json()["access_token"]
    robot = {"id": ROBOT[0], "secret": ROBOT[1]}
    narrowed = machines(robot, resource=RESOURCE, signing_key=KEY)
    for extension in (narrowed, enterprise(provider, signing_key=KEY, clients=[robot])):
        with protected(extension) as second:
            assert call_with(token, second).status == 401


def test_a_token_that_was_accepted_still_expires(provider, url, monkeypatch):
    token = provider.access_token(url, RESOURCE)
    assert call_with(token, url).status == 200
    later = time.time() + 901
    monkeypatch.setattr("time.time", lambda: later)
    assert call_with(token, url).status == 401
