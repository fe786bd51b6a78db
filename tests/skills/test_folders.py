"""Which files are served, and which never are."""

import codecs
import os
import random
import shutil
from urllib.parse import unquote

import pytest
from mcp_types import INVALID_PARAMS

from mcp_ext_core import HostError, connect
from mcp_ext_plugins.skills import Skills, SkillsClient
from tests.backends import servers
from tests.skills.folders import download, manifest, served_from, write_skill
from tests.support.hosts import config_file, error_of, hosting


@pytest.fixture
def skills(tmp_path):
    """A directory with the skill `refunds`, beside a folder that is not to be served."""
    write_skill(tmp_path / "skills-private" / "payroll", {"pay.txt": "secret"})
    return write_skill(tmp_path / "skills" / "refunds").parent


async def test_skills_are_found_at_any_depth_and_other_files_are_not_served(skills, tmp_path):
    write_skill(skills / "team" / "billing", {".env": "secret", ".git/config": "secret", "__pycache__/a.pyc": "x"})
    (skills / "README.md").write_text("Not in a skill")
    single = write_skill(tmp_path / "single")
    assert (await served_from(skills, single, skills)).keys() == {
        "refunds/SKILL.md",
        "team/billing/SKILL.md",
        "single/SKILL.md",
    }


async def test_a_skill_saved_with_a_byte_order_mark_and_crlf_is_understood(skills):
    saved = codecs.BOM_UTF8 + manifest("refunds").replace("\n", "\r\n").encode()
    write_skill(skills / "refunds", {"SKILL.md": saved})
    assert await served_from(skills) == {"refunds/SKILL.md": saved}


@pytest.mark.parametrize("target", [servers.mcpserver, servers.fastmcp])
async def test_files_of_any_name_and_content_arrive_unchanged(skills, target):
    chance = random.Random(2640)

    def name():
        return "of" + "".join(chance.choices("aZ9 %#?&+:@;=é語._-", k=5))

    files = {
        "/".join(name() for _ in range(chance.randint(1, 3))): chance.choice(
            [chance.randbytes(20), name().encode(), b""]
        )
        for _ in range(60)
    }
    write_skill(skills / "refunds", files)
    downloaded = await served_from(skills, target=target())
    served = {unquote(path).removeprefix("refunds/"): content for path, content in downloaded.items()}
    assert served == files | {"SKILL.md": manifest("refunds").encode()}


@pytest.mark.parametrize(
    ("link", "leads_to", "reason"),
    [
        ("refunds/pay.txt", "../../skills-private/payroll/pay.txt", "does not include"),
        ("refunds/payroll", "../../skills-private/payroll", "does not include"),
        ("payroll", "../skills-private/payroll", "does not include"),
        ("refunds/settings.txt", "../.env", "hidden file"),
        ("refunds/indirect.txt", "../.way-out/payroll/pay.txt", "does not include"),
        ("refunds/up", "..", "contains it"),
        ("refunds/itself", "itself", "neither a file nor a folder"),
        ("refunds/broken", "gone", "neither a file nor a folder"),
    ],
)
async def test_a_link_that_leads_astray_is_left_out_and_named(skills, caplog, link, leads_to, reason):
    (skills / ".env").write_text("secret")
    (skills / ".way-out").symlink_to("../skills-private")
    (skills / link).symlink_to(leads_to)
    assert (await served_from(skills)).keys() == {"refunds/SKILL.md"}
    assert f"'{skills / link}' is not served" in caplog.text
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("returns/skill.md", "must be named SKILL.md"),
        ("refunds/caf\udce9.md", "not UTF-8"),
        ("refunds/a\\b", "backslash"),
    ],
    ids=ascii,
)
async def test_a_misnamed_file_is_left_out_and_named(skills, caplog, path, reason):
    (skills / path).parent.mkdir(exist_ok=True)
    (skills / path).write_text(manifest("returns"))
    assert (await served_from(skills)).keys() == {"refunds/SKILL.md"}
    assert reason in caplog.text


async def test_a_pipe_is_left_out(skills):
    os.mkfifo(skills / "refunds" / "pipe")
    assert (await served_from(skills)).keys() == {"refunds/SKILL.md"}


async def test_links_that_stay_inside_are_followed(skills, tmp_path):
    (skills / "terms.md").write_text("Shared")
    (skills / "refunds" / "terms.md").symlink_to("../terms.md")
    (tmp_path / "current").symlink_to(skills)
    assert (await served_from(tmp_path / "current"))["refunds/terms.md"] == b"Shared"


async def test_a_kubernetes_volume_is_served(tmp_path):
    volume = tmp_path / "refunds"
    write_skill(volume / "..2026_07_28", {"SKILL.md": manifest("refunds")})
    (volume / "..data").symlink_to("..2026_07_28")
    (volume / "SKILL.md").symlink_to("..data/SKILL.md")
    assert (await served_from(volume)).keys() == {"refunds/SKILL.md"}


async def test_no_request_reaches_the_disk(skills):
    secret = skills.with_name("skills-private") / "payroll" / "pay.txt"
    write_skill(skills / "refunds", {"notes.txt": "public"})
    async with connect(hosting(Skills(directories=[skills])), SkillsClient()) as client:
        for path in ("../../skills-private/payroll/pay.txt", "%2e%2e/%2e%2e/skills-private/payroll", secret):
            for method in ("resources/read", "resources/directory/read", "skills/get"):
                error = await error_of(client.call(method, {"uri": f"skill://refunds/{path}"}))
                assert error.code == INVALID_PARAMS
        (skills / "refunds" / "notes.txt").unlink()
        (skills / "refunds" / "notes.txt").symlink_to(secret)
        assert (await download(client))["refunds/notes.txt"] == b"public"


def link_manifest_outside(skills):
    (skills / "refunds/SKILL.md").unlink()
    (skills / "refunds/SKILL.md").symlink_to("../../skills-private/payroll/SKILL.md")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, r"cannot read .*skills: No such file"),
        (lambda skills: shutil.rmtree(skills / "refunds"), "holds no skill"),
        (lambda skills: (skills / "refunds/SKILL.md").write_text("Hi"), "refunds/SKILL.md: .* must start with YAML"),
        (lambda skills: (skills / "refunds").rename(skills / "returns"), "name must be 'returns'"),
        (lambda skills: write_skill(skills / "payroll"), "both the skill payroll"),
        (link_manifest_outside, r"SKILL.md links to a place that `directories` does not include"),
        (lambda skills: write_skill(skills / "big", {str(n): "" for n in range(512)}), "over 512 files.*max_files"),
        (lambda skills: os.truncate(skills / "refunds/SKILL.md", 2**40), "over 16777216 bytes.*max_size"),
    ],
)
async def test_a_wrong_directory_stops_the_start_with_the_cause(skills, tmp_path, spoil, message):
    spoil(skills)
    write_skill(tmp_path / "more" / "payroll")
    config = config_file(tmp_path, '[extensions."io.modelcontextprotocol/skills"]\ndirectories = ["skills", "more"]')
    with pytest.raises(HostError, match=message):
        async with hosting(config=config).running():
            pass


async def test_the_limits_can_be_raised(skills):
    write_skill(skills / "refunds", {str(number): "" for number in range(512)})
    assert len(await served_from(skills, max_files=513, max_size="1GiB")) == 513


def test_a_size_is_not_cut_short_at_a_comma(skills):
    options = '[extensions."io.modelcontextprotocol/skills"]\ndirectories = ["skills"]\nmax_size = "1,024 KB"'
    with pytest.raises(HostError, match="max_size: write a size as"):
        hosting(config=config_file(skills.parent, options)).asgi()
