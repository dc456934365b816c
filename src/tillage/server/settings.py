"""The server's settings that come from the environment."""

from pathlib import Path

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tillage.errors import UsageError
from tillage.server.db.keyfile import KeySource


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILLAGE_", env_ignore_empty=True, frozen=True)

    admin_token: SecretStr | None = None
    database_url: SecretStr | None = None
    key: SecretStr | None = None
    lease_seconds: float = Field(default=30, ge=1, le=3600)
    undo_days: float = Field(default=30, ge=0, le=36500)
    git_timeout_seconds: float = Field(default=300, gt=0, le=86400)

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            problems = (f"TILLAGE_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
            raise UsageError("; ".join(problems)) from None

    def key_source(self, folder: Path) -> KeySource:
        return KeySource(reveal(self.key), folder / "key")


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()
