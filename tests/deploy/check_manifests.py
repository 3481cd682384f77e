"""Puts the chart, the sidecar and the Compose file before the real tools: see `./dev chart`."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.servers import BIN, ROOT, Server, eventually

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
HOST = "gatherd.default.svc"
X = arange(3, 3)

GUARDED = {"tls.secretName": "server", "tokens.secretName": "tokens"}
CLAIM = {"load.volume.persistentVolumeClaim.claimName": "tables"}
VALUES = {
    "insecure": {"insecure": True},
    "tokens": GUARDED | CLAIM | {"tokens.readKey": "read", "metrics": True},
    "certificates": {
        "tls.secretName": "server",
        "tls.clientCertificates": True,
        "loadTest.tlsSecretName": "client",
        "autoscaling.enabled": True,
    },
    "mapped": GUARDED | CLAIM | {"load.map": True, "load.only": ["*"]},
    "writable": GUARDED | {"writable": True},
    "gpu": GUARDED | CLAIM | {"gpus": 1, "load.device": "cuda:0", "nodeSelector.pool": "gpu"},
    "npu": GUARDED | {"npus": 2, "disruptionBudget": None, "extraArgs": ["--log-level=debug"]},
}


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


def settings(values):
    values = {"image": "registry.example/gatherd:0.1.0"} | values
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


def render(values, code=0):
    return run("helm", "template", "gatherd", CHART, *settings(values), code=code)


@pytest.fixture(scope="module")
def admit(tmp_path_factory):
    """Dry-runs manifests on a kube-apiserver, and returns the objects by kind, with defaults."""
    folder = tmp_path_factory.mktemp("cluster")
    authority = Authority(folder, "cluster")
    cert, key = authority.issue("apiserver")
    (folder / "users").write_text("secret,admin,1,system:masters\n")
    kubectl = ["kubectl", "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443"]
    kubectl += ["--token=secret", f"--certificate-authority={authority.cert}"]
    kubectl += [f"--cache-dir={folder}/cache"]

    def is_ready():
        assert apiserver.poll() is None
        time.sleep(1)
        command = [*kubectl, "get", "namespace", "default"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def dry_run(manifests):
        # A workload that breaks the security level only draws a warning.
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json"]
        text = run(*kubectl, "create", *flags, "--filename=-", input=manifests)
        objects = map(json.loads, re.findall(r"(?ms)^{.*?^}", text))
        return {each["kind"]: each for each in objects}

    with (
        running("etcd", f"--data-dir={folder}/etcd"),
        running(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={folder}/users", "--service-account-issuer=test"),
            *(f"--service-account-key-file={cert}", f"--service-account-signing-key-file={key}"),
        ) as apiserver,
    ):
        eventually(is_ready, seconds=300)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        run(*kubectl, "label", "namespace", "default", *levels)
        run(*kubectl, "create", "serviceaccount", "default")
        yield dry_run


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder for each Secret and volume claim."""
    folder = tmp_path_factory.mktemp("sources")
    authority = Authority(folder, "ca")
    for name in ("server", "client", "tokens", "tables", "gatherd-data"):
        (folder / name).mkdir()
    for name in ("server", "client"):
        files = (authority.cert, *authority.issue(name))
        for file, entry in zip(files, ("ca.crt", "tls.crt", "tls.key"), strict=True):
            shutil.copy(file, folder / name / entry)
    (folder / "tokens/token").write_text("writer\n")
    (folder / "tokens/read").write_text("reader\n")
    np.save(folder / "tables/x.npy", X)
    return folder


class Pod:
    """Runs containers with the default build's programs, and folders in place of the mounts."""

    def __init__(self, spec, sources, folder):
        self.spec, self._folder = spec, folder
        for volume in spec["volumes"]:
            (folder / volume["name"]).mkdir(parents=True)
            source = volume.get("secret") or volume.get("persistentVolumeClaim") or {}
            if name := source.get("secretName") or source.get("claimName"):
                entries = [item["key"] for item in source.get("items", [])]
                for file in (sources / name).iterdir():
                    if file.name in entries or not entries:
                        shutil.copy(file, folder / volume["name"])

    def serve(self, container):
        flags = self._moved(container, container["args"])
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


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


@pytest.mark.parametrize("name", VALUES)
def test_the_chart_is_admitted_at_the_restricted_level(admit, name):
    values = VALUES[name]
    run("helm", "lint", "--strict", CHART, *settings(values))
    objects = admit(render(values))

    assert ("HorizontalPodAutoscaler" in objects) == (name == "certificates")
    assert ("PodDisruptionBudget" in objects) == (name not in ("writable", "npu"))
    assert ("PersistentVolumeClaim" in objects) == (name == "writable")
    deployment, service = objects["Deployment"]["spec"], objects["Service"]["spec"]
    assert service["clusterIP"] == "None"
    assert service["selector"] == deployment["template"]["metadata"]["labels"]
    job_labels = objects["Job"]["spec"]["template"]["metadata"]["labels"]
    assert not service["selector"].items() <= job_labels.items()

    [container] = pod_of(objects["Deployment"])["containers"]
    alone = deployment["replicas"] == 1 and deployment["strategy"]["type"] == "Recreate"
    assert ("--replica" in container["args"]) != alone
    assert ("--data-dir=/data" in container["args"]) == alone
    devices = {"gpu": {"nvidia.com/gpu": "1"}, "npu": {"huawei.com/Ascend910": "2"}}
    assert container["resources"]["limits"] == {"memory": "4Gi"} | devices.get(name, {})
    groups = pod_of(objects["Deployment"])["securityContext"].get("supplementalGroups")
    assert groups == ([1000] if name == "npu" else None)


@pytest.mark.parametrize(
    ("values", "groups"),
    [
        ({"npus": 0}, None),
        ({}, [1000]),
        ({"npuGroup": 0}, [0]),
        ({"npuGroup": None}, None),
        ({"npuGroup": 2000001, "podSecurityContext.supplementalGroups": [7]}, [7, 2000001]),
    ],
)
def test_only_pods_with_npus_join_the_device_group(values, groups):
    text = render(GUARDED | {"npus": 1} | values)
    server, job = map(json.loads, re.findall(r"securityContext: ({.*})", text))
    assert server.get("supplementalGroups") == groups
    assert job.get("supplementalGroups") == values.get("podSecurityContext.supplementalGroups")
    assert server["runAsNonRoot"]


def test_the_dry_run_does_refuse(admit):
    with pytest.raises(AssertionError, match="violate PodSecurity"):
        admit(render({"insecure": True, "podSecurityContext.runAsUser": 0}))
    with pytest.raises(AssertionError, match="unknown field"):
        admit(render({"insecure": True, "affinity.nearby": True}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "insecure=true"),
        ({"tls.secretName": "server"}, "insecure=true"),
        ({"tokens.secretName": "tokens"}, "insecure=true"),
        ({"insecure": "false"}, "boolean"),
        ({"insecure": True, "tls.clientCertificates": True}, "needs tls.secretName"),
        (GUARDED | {"image": ""}, "set image"),
        (GUARDED | {"replicaCount": 3}, "replicaCount"),
        (GUARDED | {"npuGroup": "HwHiAiUser"}, "npuGroup"),
        (GUARDED | {"resources.limits.memory": None}, "memory"),
        (GUARDED | {"writable": True, "autoscaling.enabled": True}, "one pod"),
        (GUARDED | {"writable": True, "data.size": "10 GB"}, "size"),
        (GUARDED | {"data.existingClaim": "mine"}, "needs writable"),
        (GUARDED | {"load.path": "x.npy"}, "needs load.volume"),
        (GUARDED | CLAIM | {"load.device": "npu:0", "gpus": 1}, "gpus or npus"),
    ],
)
def test_the_chart_refuses_bad_values(values, message):
    assert message in render(values, code=1)


@pytest.mark.parametrize("name", ["insecure", "tokens", "certificates", "writable"])
def test_the_rendered_server_passes_its_probes_and_its_load_test(admit, sources, tmp_path, name):
    load = ["--send", "--duration=0.3", "--warm-up=0", "--tls-server-name=localhost"]
    objects = admit(render(VALUES[name] | {"loadTest.args": load[: 3 + (name != "insecure")]}))
    pod = Pod(pod_of(objects["Deployment"]), sources, tmp_path / "server")
    [container] = pod.spec["containers"]
    job_spec = {"volumes": []} | pod_of(objects["Job"])
    job, tester = Pod(job_spec, sources, tmp_path / "job"), job_spec["containers"][0]

    with pod.serve(container):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            pod.run(container, *container[probe]["exec"]["command"])
        job.run({"volumeMounts": []} | tester, *tester["command"], *tester["args"])
        if name == "tokens":
            assert [file.name for file in (tmp_path / "job/tls").iterdir()] == ["ca.crt"]
            tls = gatherd.Tls(ca_file=str(sources / "ca.crt"), server_name="localhost")
            with gatherd.connect(f"{HOST}:50051", token="reader", tls=tls) as gd:
                assert_same(gd.tensor("x").tril(), np.tril(X))


def test_the_writable_server_keeps_its_tensors_on_its_claim(admit, sources, tmp_path):
    values = {
        "insecure": True,
        "writable": True,
        "data.size": "3Gi",
        "data.storageClassName": "ssd",
    }
    objects = admit(render(values))
    claim, spec = objects["PersistentVolumeClaim"], pod_of(objects["Deployment"])
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert claim["spec"]["resources"]["requests"] == {"storage": "3Gi"}
    assert claim["spec"]["storageClassName"] == "ssd"
    source = {"claimName": claim["metadata"]["name"]}
    assert {"name": "data", "persistentVolumeClaim": source} in spec["volumes"]
    # A new volume is root's, and this opens it to the server.
    assert spec["securityContext"]["fsGroup"] == spec["securityContext"]["runAsGroup"]

    pod, [container] = Pod(spec, sources, tmp_path), spec["containers"]
    with pod.serve(container) as server:
        with gatherd.connect(f"{HOST}:50051") as gd:
            gd.put(0 * X, "x")[:] = X
        server.kill()
    assert list((tmp_path / "data").glob("x.*.safetensors"))
    with pod.serve(container), gatherd.connect(f"{HOST}:50051") as gd:
        assert_same(gd.tensor("x")[:], X)


def test_an_existing_claim_takes_the_place_of_the_charts():
    text = render(GUARDED | {"writable": True, "data.existingClaim": "mine"})
    assert "kind: PersistentVolumeClaim" not in text
    assert 'claimName: "mine"' in text


def test_the_sidecars_client_gets_shared_memory(admit, tmp_path):
    pod = Pod(admit((DEPLOY / "sidecar.yaml").read_text())["Pod"]["spec"], None, tmp_path)
    [sidecar], [application] = pod.spec["initContainers"], pod.spec["containers"]
    with pod.serve(sidecar):
        pod.run(sidecar, *sidecar["startupProbe"]["exec"]["command"])
        report = pod.run(application, *application["command"], *application["args"], "--json")
        assert (tmp_path / "socket/gatherd.sock").stat().st_gid == (
            pod.spec["securityContext"]["fsGroup"]
        )
    assert json.loads(report)["shared_memory"]


def compose(code=0, **env):
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json"]
    return run(*command, code=code, env={"PATH": os.environ["PATH"]} | env)


def test_compose_needs_a_token_and_publishes_on_loopback():
    assert "GATHERD_TOKEN" in compose(code=1)
    services = json.loads(compose(GATHERD_TOKEN="secret"))["services"].values()
    assert {port["host_ip"] for service in services for port in service["ports"]} == {"127.0.0.1"}


def query(expression):
    url = "http://127.0.0.1:9090/api/v1/query?" + urllib.parse.urlencode({"query": expression})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(url) as page:
        return [float(sample["value"][1]) for sample in json.load(page)["data"]["result"]]


def test_prometheus_scrapes_the_server_of_the_compose_file(tmp_path):
    services = json.loads(compose(GATHERD_TOKEN="secret"))["services"]
    config = Path(services["prometheus"]["volumes"][0]["source"])
    with (
        Server(env=services["gatherd"]["environment"]) as server,
        gatherd.connect(server.address, token="secret") as gd,
        running("prometheus", f"--config.file={config}", f"--storage.tsdb.path={tmp_path}"),
    ):
        for _ in range(3):
            gd.tril(X)
        served = 'gatherd_requests_total{job="gatherd",op="tril",status="OK"}'
        eventually(lambda: query(served) == [3], seconds=120)
