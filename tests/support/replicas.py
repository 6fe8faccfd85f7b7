"""Two replicas on a Redis of their own."""

from tests.support.servers import start_redis

_ENV = {
    "OUTGATE_SECRET": "the secret of both replicas",
    "OUTGATE_ADMIN_TOKEN": "admin-token-of-both-replicas",
}


def two_replicas(serve, folder, policy):
    """Each has the store's URL as `redis_url`."""
    url, _ = start_redis(folder)
    first = serve(policy, store=url, env=_ENV)
    ca = ("--ca-cert", first.ca_path, "--ca-key", first.state_dir / "ca-key.pem")
    second = serve(policy, *ca, store=url, env=_ENV)
    first.redis_url = second.redis_url = url
    return first, second
