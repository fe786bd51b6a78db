"""The config file's tables for the host itself."""

import re
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, PositiveInt, SecretStr

from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.options import configure
from mcp_ext_core.registry.config import Config

Duration = Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=3650))]


def _whole_size(value: object) -> object:
    """pydantic reads only the start of a size, so "1,024 KB" would be one byte."""
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"\s*[\d.]+\s*[a-zA-Z]*\s*", value)):
        raise ValueError('write a size as "64 MiB", "1.5 MB" or a number of bytes')
    return value


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key) < 32:
        raise ValueError("it needs 32 characters or more. Make one with: openssl rand -hex 32")
    return key


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class Limits(_Table):
    message_size: Annotated[ByteSize, Field(gt=0), BeforeValidator(_whole_size)] = ByteSize(64 * 1024 * 1024)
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
    state_keys: list[Annotated[SecretStr, AfterValidator(_long_enough)]] = []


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
