"""Enterprise-managed authorization (SEP-990) and OAuth client credentials (SEP-1046)."""

from mcp_ext_plugins.auth.client import ClientCredentialsClient, EnterpriseAuthorizationClient
from mcp_ext_plugins.auth.client_credentials import ClientCredentials
from mcp_ext_plugins.auth.enterprise import EnterpriseAuthorization

__all__ = ["ClientCredentials", "ClientCredentialsClient", "EnterpriseAuthorization", "EnterpriseAuthorizationClient"]
