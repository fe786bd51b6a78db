"""Skills on disk, and what a client gets of them."""

from mcp_ext_core import connect
from mcp_ext_plugins.skills import Skills, SkillsClient
from tests.support.hosts import hosting


def manifest(name):
    return f"---\nname: {name}\ndescription: How to handle {name}\n---\nDo it well.\n"


def write_skill(folder, files=None):
    for path, content in {"SKILL.md": manifest(folder.name), **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


async def download(client):
    """Every file of every skill, verified, by its URI without the scheme."""
    skills = client.extension(SkillsClient)
    return {
        file.uri.removeprefix("skill://"): (await skills.read_file(skill, file.uri)).content
        for skill in (await skills.list_skills()).skills
        for file in skill.resources
    }


async def served_from(*directories, target=None, **options):
    async with connect(hosting(Skills(directories=directories, **options), target=target), SkillsClient()) as client:
        return await download(client)
