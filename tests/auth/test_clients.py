"""The client halves, against `mcp-ext serve` with a config file."""

import json
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from mcp.client.oauth import OAuthError

from mcp_ext_core import Host, HostError, connect
from mcp_ext_plugins.auth import ClientCredentialsClient, EnterpriseAuthorizationClient
from tests.auth.setting import ENTERPRISE, MACHINES, ROBOT, private_pem, served
from tests.support.hosts import config_file, listening
from tests.support.identity_provider import CLIENT, CLIENT_AT_PROVIDER, TOKEN_TYPE, new_key, origin_of
from tests.support.processes import MCP_EXT


@pytest.fixture(scope="module")
def host(provider, tmp_path_factory):
    # 127.1 is loopback to the system but not to the host, which would refuse it without authentication.
    signer = f'{{ id = "signer", jwks = "{provider.jwks}" }}'
    with served(provider, tmp_path_factory.mktemp("host"), machines=signer, address="127.1") as host:
        yield host


def user(provider, url, **sign_in):
    at_provider = {"issuer": provider.issuer, "id": CLIENT_AT_PROVIDER[0], "secret": CLIENT_AT_PROVIDER[1], **sign_in}
    return EnterpriseAuthorizationClient(issuer=origin_of(url), id=CLIENT[0], secret=CLIENT[1], provider=at_provider)


def robot_config(folder, url, secret=ROBOT[1], more=""):
    options = f'issuer = "{origin_of(url)}"\nid = "robot"\nsecret = {json.dumps(secret)}'
    return config_file(folder, f'[extensions."{MACHINES}".client]\n{options}\n{more}')


async def principal_at(client):
    return (await client.call_tool("whoami")).structured_content["principal"]


async def test_a_user_signs_in_once_for_many_calls_and_connections(provider, host, mode):
    half = user(provider, host.url, id_token=provider.sign_in("ada", tenant="acme", scope="pay"))
    provider.exchanges.clear()
    for _ in range(2):
        async with connect(host.url, half, mode=mode) as client:
            assert await principal_at(client) == [provider.issuer, "acme", "ada"]
            assert (await client.call_tool("pay")).content[0].text == "paid"
    [form] = provider.exchanges
    assert (form["audience"], form["resource"]) == (origin_of(host.url), host.url)
    assert CLIENT[1] not in host.stderr()


async def test_a_sign_in_can_come_from_a_file_a_function_or_a_refresh_token(provider, host, tmp_path):
    async def sign_in():
        return provider.sign_in()

    (path := tmp_path / "token").write_text(f"\ufeff{provider.sign_in()}\r\n", encoding="utf-8")
    for name, value in {"id_token_file": path, "id_token": sign_in, "refresh_token": provider.sign_in()}.items():
        async with connect(host.url, user(provider, host.url, **{name: value})) as client:
            assert (await principal_at(client))[2] == "ada"
        assert provider.exchanges[-1]["subject_token_type"] == TOKEN_TYPE + name.removesuffix("_file")


@pytest.mark.parametrize(
    ("make_key", "encoding"),
    [
        (new_key, "utf-8-sig"),
        (ed25519.Ed25519PrivateKey.generate, "utf-16"),
        (lambda: rsa.generate_private_key(65537, 2048), "ascii"),
    ],
)
async def test_a_key_file_proves_the_client_to_the_provider(provider, host, tmp_path, make_key, encoding):
    provider.client_keys = {"old": new_key().public_key(), "new": (key := make_key()).public_key()}
    (path := tmp_path / "key.pem").write_text(private_pem(key), encoding, newline="\r\n")
    options = {"secret": None, "private_key_file": path, "id_token": provider.sign_in()}
    async with connect(host.url, user(provider, host.url, key_id="new", **options)) as client:
        assert (await principal_at(client))[2] == "ada"
    with pytest.raises(OAuthError, match="provider refused the token exchange with 'invalid_client'"):
        async with connect(host.url, user(provider, host.url, key_id="old", **options)):
            pass


async def test_a_key_file_proves_a_program_to_the_host(provider, host, tmp_path):
    [(key_id, key)] = provider.keys.items()
    (tmp_path / "key.pem").write_text(private_pem(key))
    options = f'issuer = "{origin_of(host.url)}"\nid = "signer"\nprivate_key_file = "key.pem"\nkey_id = "{key_id}"'
    config = config_file(tmp_path, f'[extensions."{MACHINES}".client]\n{options}')
    async with connect(host.url, config=config) as client:
        assert (await principal_at(client))[2] == "signer"


async def test_an_empty_file_is_no_sign_in(provider, host, tmp_path):
    (path := tmp_path / "token").write_text("\n")
    with pytest.raises(OAuthError, match=r"ID token is missing: .*token is empty"):
        async with connect(host.url, user(provider, host.url, id_token_file=path)):
            pass


async def test_a_client_asks_the_provider_for_its_own_scopes_and_not_for_the_servers(provider, host):
    half = user(provider, host.url, id_token=provider.sign_in(scope="read pay"))
    async with connect(host.url, half.model_copy(update={"scopes": ["read"]})) as client:
        with pytest.raises(OAuthError, match="excludes a scope"):
            await client.call_tool("pay")
    assert provider.exchanges[-1]["scope"] == "read"


async def test_an_expired_token_is_renewed_in_the_same_session(provider, host, monkeypatch):
    half = user(provider, host.url, id_token=provider.sign_in(iat=(now := int(time.time()))))
    async with connect(host.url, half, mode="legacy") as client:
        provider.exchanges.clear()
        monkeypatch.setattr("time.time", lambda: now + 3600)
        assert ((await principal_at(client))[2], len(provider.exchanges)) == ("ada", 1)


async def test_a_user_can_be_described_in_the_config_file(provider, host, tmp_path):
    (tmp_path / "id-token").write_text(provider.sign_in("bob"))
    text = f"""
        [extensions."{ENTERPRISE}".client]
        issuer = "{origin_of(host.url)}"
        id = "{CLIENT[0]}"
        secret = "{CLIENT[1]}"
        provider.issuer = "{provider.issuer}"
        provider.id = "{CLIENT_AT_PROVIDER[0]}"
        provider.secret = "{CLIENT_AT_PROVIDER[1]}"
        provider.id_token_file = "id-token"
    """
    async with connect(host.url, config=config_file(tmp_path, text)) as client:
        assert (await principal_at(client))[2] == "bob"


async def test_a_missing_scope_fails_that_call_alone(provider, host):
    async with connect(host.url, user(provider, host.url, id_token=provider.sign_in())) as client:
        with pytest.raises(OAuthError) as caught:
            await client.call_tool("pay")
        assert caught.value.error_code == "insufficient_scope"
        assert await principal_at(client)


async def test_the_providers_refusal_reaches_the_caller(provider, host):
    with pytest.raises(OAuthError, match="identity provider refused") as caught:
        async with connect(host.url, user(provider, host.url, id_token="stale")):
            pass
    assert (caught.value.error_code, caught.value.description) == ("invalid_grant", "Sign in again")


async def test_a_client_without_credentials_is_told_where_to_put_them(host, mode):
    with pytest.raises(OAuthError, match="Give credentials"):
        async with connect(host.url, mode=mode):
            pass


async def test_credentials_go_to_no_other_issuer(provider, host):
    provider.exchanges.clear()
    with pytest.raises(OAuthError, match="not your client's issuer"):
        async with connect(host.url, ClientCredentialsClient(issuer=provider.issuer, id=ROBOT[0], secret=ROBOT[1])):
            pass
    assert provider.exchanges == []


def test_call_and_inspect_use_the_config_file(host, tmp_path):
    def run(*words, **options):
        command = [*MCP_EXT, *words, "--config", robot_config(tmp_path, host.url, **options)]
        return subprocess.run(command, capture_output=True, encoding="utf-8")

    assert ENTERPRISE in json.loads(run("inspect", host.url, "--json").stdout)["extensions"]
    assert json.loads(run("call", host.url, "tools/call", '{"name": "pay"}').stdout)["content"][0]["text"] == "paid"
    refused = run("inspect", host.url, secret="mistyped")
    assert (refused.returncode, "invalid_client" in refused.stderr, "mistyped" in refused.stderr) == (1, True, False)


async def test_a_url_upstream_uses_the_config_file(host, tmp_path, mode):
    with listening(Host(host.url, config=robot_config(tmp_path, host.url)).asgi()) as gateway:
        async with connect(gateway, mode=mode) as client:
            assert await principal_at(client) == [origin_of(host.url), None, "robot"]


async def test_a_variant_at_a_url_uses_the_config_file(host, tmp_path):
    variant = f'id = "remote"\ndescription = ""\ntarget = "{host.url}"'
    more = f'[[extensions."io.modelcontextprotocol/server-variants".variants]]\n{variant}'
    async with connect(Host(config=robot_config(tmp_path, host.url, more=more))) as client:
        assert (await principal_at(client))[2] == "robot"


async def test_an_upstream_that_refuses_the_credentials_stops_the_start(host, tmp_path):
    with pytest.raises(HostError, match="invalid_client"):
        async with Host(host.url, config=robot_config(tmp_path, host.url, "mistyped")).running():
            pass


async def test_two_halves_with_credentials_are_one_too_many(provider, host, tmp_path):
    with pytest.raises(HostError, match="both have credentials"):
        async with connect(host.url, user(provider, host.url, id_token="t"), config=robot_config(tmp_path, host.url)):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('id = "a"\nsecret = "hush"', "issuer"),
        ('issuer = "http://example.com"\nid = "a"\nsecret = "hush"', "https://"),
        ('issuer = "https://example.com"\nid = "a"', "exactly one of"),
        ('issuer = "https://example.com"\nid = "a"\nprivate_key = "hush"', "PEM private key"),
        ('issuer = "https://example.com"\nid = "a"\nsecret = "hush"', "provider is missing"),
    ],
)
async def test_incomplete_options_are_refused_before_any_request(host, tmp_path, options, message):
    config = config_file(tmp_path, f'[extensions."{ENTERPRISE}".client]\n{options}')
    with pytest.raises(HostError, match=message) as caught:
        async with connect(host.url, config=config):
            pass
    assert "hush" not in str(caught.value)
