"""Well-known secrets, each with the domains of the issuer that it belongs to."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SecretFormat:
    name: str
    prefixes: str
    """The ways in which it may start, apart by spaces. Each has three characters or more."""
    rest: str
    """A pattern with no capturing group."""
    issuers: str = ""
    """Domains, apart by spaces, which count with their subdomains and over HTTPS only."""
    in_pages: bool = False
    """Sites put keys of this kind in their own scripts."""


_AWS = (
    "amazonaws.com aws.amazon.com api.aws amazonaws.com.cn amazonaws.cn amazonwebservices.com.cn amazonaws.eu"
)
_AZURE = "azure.com core.windows.net core.chinacloudapi.cn core.usgovcloudapi.net"
_GITHUB = "github.com githubusercontent.com githubcopilot.com github.dev ghcr.io"
_GOOGLE = "googleapis.com google.com gstatic.com"
_OPENAI = "openai.com chatgpt.com"

FORMATS = (
    SecretFormat("private-key", "BEGIN", r"[ +](?:[A-Z0-9]{2,12}[ +]){0,2}PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"),
    SecretFormat("aws-access-key", "AKIA ASIA", r"[A-Z0-9]{16}", _AWS),
    SecretFormat("google-api-key", "AIza", r"[\w-]{35}", _GOOGLE, in_pages=True),
    SecretFormat("google-access-token", "ya29.", r"[\w.-]{40,2048}", _GOOGLE),
    SecretFormat("google-client-secret", "GOCSPX-", r"[\w-]{28}", _GOOGLE),
    SecretFormat("azure-storage-key", "AccountKey=", r"[A-Za-z0-9+/]{86}==", _AZURE),
    SecretFormat("digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", r"[0-9a-f]{64}", "digitalocean.com"),
    SecretFormat("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{36,251}", _GITHUB),
    SecretFormat("github-token", "github_pat_", r"\w{60,240}", _GITHUB),
    SecretFormat("gitlab-token", "glpat- gldt- glrt- glptt-", r"[\w-]{20,128}", "gitlab.com"),
    SecretFormat(
        "atlassian-token", "ATATT3", r"[\w=-]{100,400}", "atlassian.com atlassian.net bitbucket.org"
    ),
    SecretFormat("npm-token", "npm_", r"[A-Za-z0-9]{36}", "npmjs.com npmjs.org"),
    SecretFormat("anthropic-key", "sk-ant-", r"[a-z]{3,5}\d\d-[\w-]{32,256}", "anthropic.com claude.com"),
    SecretFormat("openai-key", "sk-proj- sk-svcacct- sk-admin-", r"[\w-]{32,256}", _OPENAI),
    SecretFormat("openai-key", "sk-", r"[A-Za-z0-9]{48}", _OPENAI),
    SecretFormat("openrouter-key", "sk-or-v1-", r"[0-9a-f]{64}", "openrouter.ai"),
    SecretFormat("hugging-face-token", "hf_", r"[A-Za-z0-9]{34}", "huggingface.co hf.co"),
    SecretFormat("groq-key", "gsk_", r"[A-Za-z0-9]{52}", "groq.com"),
    SecretFormat("xai-key", "xai-", r"[A-Za-z0-9]{80}", "x.ai"),
    SecretFormat("slack-token", "xoxb- xoxp- xoxa- xoxr- xoxs-", r"\d[A-Za-z0-9-]{20,250}", "slack.com"),
    SecretFormat("stripe-key", "sk_live_ rk_live_", r"[A-Za-z0-9]{24,247}", "stripe.com"),
)
