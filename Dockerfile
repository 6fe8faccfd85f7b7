# Any Debian-based image with Python 3.12 or later. Give a digest to make the build repeatable.
ARG BASE=python:3.13-slim
# With "no", the image is much smaller, and lacks what `outgate browser` and `outgate mcp` need.
ARG BROWSER=yes

FROM ${BASE} AS build
ARG BROWSER
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
COPY requirements.txt ./
# Exactly the pinned packages.
RUN python3 -m venv /opt/outgate \
    && if [ "$BROWSER" = no ]; then sed -Ei '/^(playwright|greenlet|pyee|mcp)==/d' requirements.txt; fi \
    && /opt/outgate/bin/pip install --no-deps --requirement requirements.txt
COPY . .
# The checkout's file modes come from its owner's umask, and Outgate's user must read them all.
RUN chmod -R a+rX . \
    && /opt/outgate/bin/pip install --no-deps . \
    && /opt/outgate/bin/pip check \
    && /opt/outgate/bin/pip uninstall --yes pip \
    && install -m 0755 deploy/image/outgate-* /opt/outgate/bin/

FROM ${BASE}
ARG BROWSER
# nftables is for outgate-firewall, and can do nothing in a container without NET_ADMIN.
# A new named volume takes its owner from the folder that it covers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nftables \
        $([ "$BROWSER" = no ] || echo bubblewrap chromium-headless-shell fonts-liberation) \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 outgate \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/outgate --shell /usr/sbin/nologin outgate \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/outgate /var/lib/outgate-ca \
    && install -d -o 10001 -g 10001 -m 0755 /var/lib/outgate-trust
COPY --from=build /opt/outgate /opt/outgate

# The admin API keeps its default, the container's loopback.
ENV PATH=/opt/outgate/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENV OUTGATE_STATE_DIR=/var/lib/outgate
ENV OUTGATE_LISTEN=0.0.0.0:8080
ENV OUTGATE_METRICS_LISTEN=0.0.0.0:9090
ENV OUTGATE_CDP_LISTEN=0.0.0.0:9222

# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
EXPOSE 8080 9090 9222
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["outgate-health"]
ENTRYPOINT ["outgate"]
CMD ["serve"]
