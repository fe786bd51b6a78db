"""The token endpoint's refusals."""

import re


class RefusedError(Exception):
    """An OAuth error (RFC 6749, section 5.2)."""

    def __init__(self, code: str, description: str) -> None:
        self.code = code
        self.description = re.sub(r"[^ !#-\[\]-~]", "'", description)  # The characters that OAuth allows.
        self.status = {"invalid_client": 401, "temporarily_unavailable": 503}.get(code, 400)
        super().__init__(self.description)
