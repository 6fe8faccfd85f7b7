"""Well-known secrets, each with the domains of the issuer that it belongs to."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SecretFormat:
    name: str
    pattern: str
    """It starts with a literal character, which keeps the search quick, and has no capturing group."""
    issuers: tuple[str, ...] = ()
    """Domains, with their subdomains, over HTTPS."""
    in_pages: bool = False
    """Sites put keys of this kind in their own scripts."""


_GITHUB = ("github.com", "githubusercontent.com", "githubcopilot.com", "github.dev", "ghcr.io")
_GOOGLE = ("googleapis.com", "google.com", "gstatic.com")

FORMATS = (
    SecretFormat(
        "private-key", r"-----BEGIN[ +](?:[A-Z0-9]{2,12}[ +]){0,2}PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"
    ),
    SecretFormat("aws-access-key", r"A[KS]IA[A-Z0-9]{16}", ("amazonaws.com", "aws.amazon.com", "api.aws")),
    SecretFormat("google-api-key", r"AIza[\w-]{35}", _GOOGLE, in_pages=True),
    SecretFormat("google-access-token", r"ya29\.[\w.-]{40,2048}", _GOOGLE),
    SecretFormat("google-client-secret", r"GOCSPX-[\w-]{28}", _GOOGLE),
    SecretFormat("azure-storage-key", r"AccountKey=[A-Za-z0-9+/]{86}==", ("azure.com", "core.windows.net")),
    SecretFormat("digitalocean-token", r"do[por]_v1_[0-9a-f]{64}", ("digitalocean.com",)),
    SecretFormat("github-token", r"gh[pousr]_[A-Za-z0-9]{36,251}", _GITHUB),
    SecretFormat("github-token", r"github_pat_\w{60,240}", _GITHUB),
    SecretFormat("gitlab-token", r"gl(?:pat|dt|rt|ptt)-[\w-]{20,128}", ("gitlab.com",)),
    SecretFormat(
        "atlassian-token", r"ATATT3[\w=-]{100,400}", ("atlassian.com", "atlassian.net", "bitbucket.org")
    ),
    SecretFormat("npm-token", r"npm_[A-Za-z0-9]{36}", ("npmjs.com", "npmjs.org")),
    SecretFormat(
        "anthropic-key", r"sk-ant-[a-z]{3,5}\d\d-[\w-]{32,256}", ("anthropic.com", "claude.ai", "claude.com")
    ),
    SecretFormat("openai-key", r"sk-(?:proj|svcacct|admin)-[\w-]{32,256}", ("openai.com", "chatgpt.com")),
    SecretFormat("openai-key", r"sk-[A-Za-z0-9]{48}", ("openai.com", "chatgpt.com")),
    SecretFormat("openrouter-key", r"sk-or-v1-[0-9a-f]{64}", ("openrouter.ai",)),
    SecretFormat("hugging-face-token", r"hf_[A-Za-z0-9]{34}", ("huggingface.co", "hf.co")),
    SecretFormat("groq-key", r"gsk_[A-Za-z0-9]{52}", ("groq.com",)),
    SecretFormat("xai-key", r"xai-[A-Za-z0-9]{80}", ("x.ai",)),
    SecretFormat("slack-token", r"xox[abeprs]-\d[A-Za-z0-9-]{20,250}", ("slack.com",)),
    SecretFormat("stripe-key", r"sk_live_[A-Za-z0-9]{24,247}", ("stripe.com",)),
    SecretFormat("stripe-key", r"rk_live_[A-Za-z0-9]{24,247}", ("stripe.com",)),
)
