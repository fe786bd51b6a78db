"""Skills in front of every kind of target."""

import pytest

from mcp_ext_core import connect
from mcp_ext_plugins.skills import Skills, SkillsClient
from mcp_ext_plugins.variants import META_KEY, Variant, Variants
from tests.backends import servers
from tests.skills.folders import download, manifest, write_skill
from tests.support import node
from tests.support.hosts import hosting

FILES = {"SKILL.md": manifest("refunds").encode(), "forms/logo.png": b"\x89PNG\0"}
TARGETS = [servers.mcpserver, servers.fastmcp, servers.low_level, node.server_everything]


@pytest.fixture
def skills(tmp_path):
    return Skills(directories=[write_skill(tmp_path / "refunds", FILES)])


@pytest.mark.parametrize("target", TARGETS)
async def test_skills_are_served_beside_the_targets_resources(skills, target, mode):
    async with connect(hosting(skills, target=target()), SkillsClient(), mode=mode) as client:
        assert client.descriptor(Skills.identifier) == {"directoryRead": True}
        assert await download(client) == {f"refunds/{path}": content for path, content in FILES.items()}
        folder = await client.extension(SkillsClient).read_directory("skill://refunds")
        assert [child.uri for child in folder.resources] == ["skill://refunds/SKILL.md", "skill://refunds/forms"]
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        assert "skill://refunds/SKILL.md" in uris
        assert (await client.read_resource(next(uri for uri in uris if not uri.startswith("skill:")))).contents


async def test_every_variant_has_the_skills(skills, mode):
    faces = [Variant(id="main", description="Main"), Variant(id="other", description="Other", target=servers.fastmcp())]
    host = hosting(skills, Variants(variants=faces), target=servers.mcpserver())
    async with connect(host, SkillsClient(), mode=mode) as client:
        api = client.extension(SkillsClient)
        for meta in ({META_KEY: "main"}, {META_KEY: "other"}):
            [skill] = (await api.list_skills(meta=meta)).skills
            assert (await api.read_file(skill, meta=meta)).content == FILES["SKILL.md"]
