"""The config file's tables for the host itself."""

from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, PositiveInt

from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.options import Duration, SecretKey, configure
from mcp_ext_core.registry.config import Config


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class Limits(_Table):
    message_size: Annotated[ByteSize, Field(gt=0)] = ByteSize(64 * 1024 * 1024)
    requests_in_flight: PositiveInt = 10_000
    start: Duration = timedelta(seconds=60)
    drain: Duration = timedelta(seconds=10)


class HttpSettings(_Table):
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    allow_unauthenticated: bool = False
    stateless: bool = False
    max_sessions: PositiveInt = 10_000
    session_idle: Duration = timedelta(minutes=30)
    state_keys: list[SecretKey] = []


class Settings(_Table):
    limits: Limits = Field(default_factory=Limits)
    http: HttpSettings = Field(default_factory=HttpSettings)

    @classmethod
    def read(cls, config: Config) -> Self:
        tables: dict[str, Any] = {name: config.table(name) for name in cls.model_fields}
        try:
            return configure(cls, tables, config.folder)
        except HostError as error:
            raise config.error(str(error)) from None
