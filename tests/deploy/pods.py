"""Starts a pod's containers from its manifest, in the kubelet's order."""

import base64
import re
import socket

from tests.deploy.containers import CMD, ENTRYPOINT, Container, policy_files, volume
from tests.deploy.network import Namespace


def find(documents, kind, name):
    (found,) = [each for each in documents if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def stored_files(documents):
    """The ConfigMaps and Secrets among `documents`, by name."""
    stored = {each["metadata"]["name"]: each["data"] for each in documents if each["kind"] == "ConfigMap"}
    for each in documents:
        if each["kind"] == "Secret":
            data = {key: base64.b64decode(value).decode() for key, value in each["data"].items()}
            stored[each["metadata"]["name"]] = data
    return stored


class Pod:
    """`stored` holds ConfigMaps and Secrets by name, and `links` the variables made for Services."""

    def __init__(self, world, folder, workload, stored, *, hosts=(), links=()):
        self.spec = workload["spec"]["template"]["spec"]
        self.namespace = world.join(Namespace(), "cluster")
        self.address = self.namespace.addresses["cluster"]
        self._world, self._folder, self._stored, self._hosts = world, folder, stored, dict(hosts)
        self._links = dict(links) if self.spec.get("enableServiceLinks", True) else {}
        claims = [each["metadata"] for each in workload["spec"].get("volumeClaimTemplates", [])]
        self._volumes = {each["name"]: self._volume(each) for each in self.spec.get("volumes", []) + claims}
        self.specs = {
            each["name"]: each for each in self.spec.get("initContainers", []) + self.spec["containers"]
        }
        self.containers = {name: self._container(spec) for name, spec in self.specs.items()}

    def _volume(self, spec):
        group = self.spec["securityContext"].get("fsGroup", 0)
        if source := spec.get("secret") or spec.get("configMap"):
            files = self._stored[source.get("secretName") or source["name"]]
            if "policy.yaml" in files:
                files = policy_files(files["policy.yaml"], self._world)
            return volume(self._folder, files, group=group, file_mode=source.get("defaultMode", 0o644))
        return volume(self._folder, group=group, mode=0o777 if "emptyDir" in spec else 0o2775)

    def _container(self, spec):
        env = dict(self._links)

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), text)

        for source in spec.get("envFrom", []):
            env |= self._stored[source["secretRef"]["name"]]
        for variable in spec.get("env", []):
            match variable:
                case {"value": str(text)}:
                    env[variable["name"]] = expand(text)
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    env[variable["name"]] = self._stored[name][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                    env[variable["name"]] = self.address
                case _:
                    raise AssertionError(f"not a variable that this runner knows: {variable}")
        command = spec.get("command", ENTRYPOINT) + spec.get("args", [] if "command" in spec else CMD)
        security = self.spec["securityContext"] | spec["securityContext"]
        assert security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]
        assert security["capabilities"]["drop"] == ["ALL"]
        assert security["runAsNonRoot"] == (security["runAsUser"] != 0)
        mounts = [
            (self._volumes[each["name"]], each["mountPath"], each.get("readOnly", False))
            for each in spec.get("volumeMounts", [])
        ]
        return Container(
            self.namespace,
            self._folder,
            list(map(expand, command)),
            env=env,
            user=security["runAsUser"],
            mounts=mounts,
            hosts=self._hosts,
            capabilities=security["capabilities"].get("add", []),
            ours=spec["image"].startswith("outgate:"),
        )

    def passes(self, name, kind):
        """Whether a probe succeeds. The kubelet makes an HTTP one from outside the pod."""
        probe = self.specs[name][kind]
        if "exec" in probe:
            return self.containers[name].run(*probe["exec"]["command"]).returncode == 0
        ports = {each["name"]: each["containerPort"] for each in self.specs[name]["ports"]}
        address = self.address, ports.get(probe["httpGet"]["port"], probe["httpGet"]["port"])
        try:
            with self._world.call(socket.create_connection, address, timeout=10) as connection:
                connection.sendall(f"GET {probe['httpGet']['path']} HTTP/1.1\r\nHost: pod\r\n\r\n".encode())
                return connection.recv(4096).startswith(b"HTTP/1.1 200")
        except OSError:
            return False

    def wait_for(self, name, kind):
        self.containers[name].wait_for(lambda: self.passes(name, kind))

    def initialise(self):
        for spec in self.spec.get("initContainers", []):
            if spec.get("restartPolicy") == "Always":
                self.containers[spec["name"]].start()
                self.wait_for(spec["name"], "startupProbe")
            else:
                self.containers[spec["name"]].output()
        return self
