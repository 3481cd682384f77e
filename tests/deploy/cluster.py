"""Kubernetes' real control plane, and stand-ins for a container runtime and a node."""

import contextlib
import datetime
import itertools
import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from support.certificates import Authority
from support.servers import BIN, Server, eventually

DNS_CACHE_SECONDS = 3  # A tenth of a real cluster's.


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


class ControlPlane(contextlib.ExitStack):
    """An API server that admits only restricted pods, and the controllers that make them."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._config = folder, f"--kubeconfig={folder}/kubeconfig"

    def start(self):
        folder, authority = self._folder, Authority(self._folder, "cluster")
        cert, key = authority.issue("apiserver")
        (folder / "users").write_text("secret,admin,1,system:masters\n")
        server = ["--server=https://127.0.0.1:6443", f"--certificate-authority={authority.cert}"]
        self.kubectl("config", "set-cluster", "test", *server)
        self.kubectl("config", "set-credentials", "test", "--token=secret")
        self.kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
        self.kubectl("config", "use-context", "test")

        self._start("etcd", f"--data-dir={folder}/etcd")
        apiserver = self._start(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={folder}/users", "--service-account-issuer=test"),
            *(f"--service-account-key-file={cert}", f"--service-account-signing-key-file={key}"),
        )

        def is_ready():
            assert apiserver.poll() is None
            time.sleep(1)
            with contextlib.suppress(AssertionError):
                return self.kubectl("get", "namespace", "default")

        eventually(is_ready, seconds=300)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.kubectl("label", "namespace", "default", *levels)
        self.kubectl("create", "serviceaccount", "default")
        self._start(
            *("kube-controller-manager", self._config, "--secure-port=0", "--leader-elect=false"),
            "--controllers=deployment,replicaset,endpoint,garbagecollector",
        )

    def kubectl(self, *arguments, **options):
        cache = f"--cache-dir={self._folder}/cache"
        return run("kubectl", self._config, cache, *arguments, **options)

    def helm(self, *arguments, **options):
        return run("helm", self._config, *arguments, **options)

    def get(self, kind):
        """Maps names to objects."""
        items = json.loads(self.kubectl("get", kind, "--output=json"))["items"]
        return {each["metadata"]["name"]: each for each in items}

    def _start(self, *command):
        return self.enter_context(running(*command))


class Pod:
    """Runs containers with the default build's programs, and folders in place of the mounts.

    Files keep their times, except on an inline CSI volume, which stands for a node's own copy.
    """

    def __init__(self, spec, sources, folder, ip="0.0.0.0"):
        self.spec, self._folder, self.ip = spec, folder, ip
        for volume in spec["volumes"]:
            target = folder / volume["name"]
            target.mkdir(parents=True)
            source = volume.get("secret") or volume.get("persistentVolumeClaim") or {}
            if "csi" in volume:
                tables = sources / "tables"
                shutil.copytree(tables, target, copy_function=shutil.copy, dirs_exist_ok=True)
            elif "items" in source:
                for item in source["items"]:
                    shutil.copy(sources / source["secretName"] / item["key"], target)
            elif name := source.get("secretName") or source.get("claimName"):
                shutil.copytree(sources / name, target, dirs_exist_ok=True)

    def serve(self, container):
        flags = [flag.replace("0.0.0.0", self.ip) for flag in container["args"]]
        flags = self._moved(container, flags)
        return Server(*flags, devices=(), listen=None, env=self._env(container))

    def run(self, container, *command):
        return run(*self._moved(container, command), env=self._env(container))

    def _env(self, container):
        pairs = {each["name"]: each["value"] for each in container.get("env", [])}
        values = self._moved(container, pairs.values())
        return dict(zip(pairs, values, strict=True), PATH=f"{BIN}:{os.defpath}")

    def _moved(self, container, words):
        for mount in container["volumeMounts"]:
            path = re.compile(f"(?<=[=:]){mount['mountPath']}")
            words = [path.sub(str(self._folder / mount["name"]), word) for word in words]
        return words


class Host(NamedTuple):
    """An entry of `Network.names`."""

    ip: str


class Node(contextlib.ExitStack):
    """Runs the cluster's pods, each on its own address, and puts its services into `names`."""

    def __init__(self, plane, names, sources, folder):
        super().__init__()
        self._plane, self._names, self._sources, self._folder = plane, names, sources, folder
        self.pods, self._servers, self._deadlines = {}, {}, {}
        self._numbers, self._published, self._done = itertools.count(10), 0, False
        pool = self.enter_context(ThreadPoolExecutor(1))
        self.callback(pool.submit(self._work).result)
        self.callback(setattr, self, "_done", True)

    def _work(self):
        with contextlib.ExitStack() as servers:
            while not self._done:
                for name, pod in self._plane.get("pods").items():
                    if name not in self._servers:
                        self._servers[name] = servers.enter_context(self._start(name, pod))
                        self._report_ready(name)
                    elif "deletionTimestamp" in pod["metadata"]:
                        self._stop_when_due(name)
                    self._publish()
                time.sleep(0.3)

    def _start(self, name, manifest):
        target = {"metadata": {"name": name}, "target": {"name": "node"}}
        binding = json.dumps({"apiVersion": "v1", "kind": "Binding"} | target)
        self._plane.kubectl("create", "--filename=-", input=binding)
        ip = f"10.1.0.{next(self._numbers)}"
        pod = self.pods[name] = Pod(manifest["spec"], self._sources, self._folder / ip, ip)
        return pod.serve(pod.spec["containers"][0])

    def _report_ready(self, name):
        pod, now = self.pods[name], datetime.datetime.now(datetime.UTC).isoformat()
        [container] = pod.spec["containers"]
        pod.run(container, *container["readinessProbe"]["exec"]["command"])
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
        status = {"phase": "Running", "podIP": pod.ip, "conditions": [ready]}
        patch = f"--patch={json.dumps({'status': status})}"
        self._plane.kubectl("patch", "pod", name, "--subresource=status", patch)

    def _stop_when_due(self, name):
        hook = self.pods[name].spec["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
        if time.monotonic() >= self._deadlines.setdefault(name, time.monotonic() + int(hook[1])):
            assert self._servers[name].stop() == 0
            self._plane.kubectl("delete", "pod", name, "--force")
            del self.pods[name]

    def _publish(self):
        if time.monotonic() < self._published + DNS_CACHE_SECONDS:
            return
        self._published = time.monotonic()
        names = dict.fromkeys(self._names, ())
        for service, endpoints in self._plane.get("endpoints").items():
            ready = [
                each for part in endpoints.get("subsets", []) for each in part.get("addresses", [])
            ]
            names[f"{service}.default.svc"] = [Host(each["ip"]) for each in ready]
        self._names.update(names)
