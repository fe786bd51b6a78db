"""The client that the suite's Skills scenarios run. Usage: conformance_client.py URL"""

import asyncio
import os
import sys

from mcp_ext_core import connect
from mcp_ext_plugins.skills import SkillsClient, SkillVerificationError


async def main(url):
    async with connect(url, enable=["skills"]) as client:
        skills = client.extension(SkillsClient)
        listed = (await skills.list_skills()).skills
        if os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("no-prefetch"):
            return
        try:
            await skills.read_file(listed[0])
            for file in listed[0].resources:
                await skills.read_file(listed[0], file.uri)
        except SkillVerificationError:
            return
    sys.exit("A file that differs from its entry was accepted")


asyncio.run(main(sys.argv[1]))
