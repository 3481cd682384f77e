"""Puts the chart, the sidecar and the Compose files before the real tools: see `./dev chart`."""

import contextlib
import json
import os
import re
import shutil
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from deploy.cluster import DNS_CACHE_SECONDS, ControlPlane, Host, Node, Pod, run, running

import gatherd
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.gatherctl import Gatherctl
from support.network import Network
from support.servers import ROOT, Server, eventually
from support.traffic import repeating

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
HOST = "gatherd.default.svc"
X = arange(3, 3)
ITEMS = {"monday": arange(60, 4), "tuesday": -arange(60, 4)}

GUARDED = {"tls.secretName": "server", "tokens.secretName": "tokens"}
CLAIM = {"load.volume.persistentVolumeClaim.claimName": "tables"}
SHARDED = GUARDED | CLAIM | {"shards.sets.blue.count": 2, "shards.serve": "blue"}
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


def settings(values):
    values = {"image": "registry.example/gatherd:0.1.0"} | values
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


def render(values, code=0):
    return run("helm", "template", "gatherd", CHART, *settings(values), code=code)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as plane:
        plane.start()
        yield plane


def dry_run(plane, manifests):
    """Returns the objects, with their defaults."""
    # A workload that breaks the security level only draws a warning.
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json"]
    text = plane.kubectl("create", *flags, "--filename=-", input=manifests)
    return list(map(json.loads, re.findall(r"(?ms)^{.*?^}", text)))


@pytest.fixture(scope="module")
def admit(plane):
    """Dry-runs manifests, and returns the objects by kind."""
    return lambda manifests: {each["kind"]: each for each in dry_run(plane, manifests)}


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """What the DNS server knows. Servers can listen on any address in 10.1.0.0/24."""
    with Network(tmp_path_factory.mktemp("network")) as network:
        run("ip", "address", "add", "10.1.0.1/24", "dev", "lo")
        yield network.names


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
    (folder / "tokens/shard").write_text("peer\n")
    np.save(folder / "tables/x.npy", X)
    for day, items in ITEMS.items():
        (folder / "tables" / day).mkdir()
        np.save(folder / "tables" / day / "items.npy", items)
    return folder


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
        (SHARDED | {"shards.serve": ""}, "must name one of"),
        (GUARDED | {"shards.serve": "blue"}, "must name one of"),
        (SHARDED | {"shards.sets.blue.count": 0}, "count"),
        (SHARDED | {"shards.sets.blue.replicas": 2}, "replicas"),
        (SHARDED | {"shards.sets.Green.count": 2}, "Green"),
        (SHARDED | {f"shards.sets.{'g' * 54}.count": 2}, "too long"),
        (SHARDED | {"shards.sets.blue.volume": {}}, "needs load.volume"),
        (SHARDED | {"writable": True}, "read-only"),
        (SHARDED | {"load.device": "cuda:0", "gpus": 1}, "must be cpu"),
        (SHARDED | {"extraArgs": ["--only=a"]}, "disagree"),
        (SHARDED | {"rollingUpdate.maxUnavailable": 2}, "all of a shard's pods"),
        (SHARDED | {"rollingUpdate.maxUnavailable": "100%"}, "all of a shard's pods"),
        (
            SHARDED | {"replicas": 1, "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "25%"}},
            "all of a shard's pods",
        ),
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


def test_values_that_were_kept_from_a_chart_without_shards_still_render():
    assert render(GUARDED | {"shards": None}) == render(GUARDED)


def test_each_shard_has_its_own_objects(plane):
    values = SHARDED | {"shards.sets.green.count": 1, "autoscaling.enabled": True}
    run("helm", "lint", "--strict", CHART, *settings(values))
    objects = dry_run(plane, render(values))
    specs = {(each["kind"], each["metadata"]["name"]): each["spec"] for each in objects}
    pods = {name: spec["template"] for (_, name), spec in specs.items() if "template" in spec}

    def selected(labels):
        return {name for name in pods if labels.items() <= pods[name]["metadata"]["labels"].items()}

    shards = ["gatherd-blue-0", "gatherd-blue-1", "gatherd-green-0"]
    assert pods.keys() == {*shards, "gatherd-load-test"}
    assert selected(specs["Service", "gatherd"]["selector"]) == set(shards[:2])
    for name in shards:
        [spread] = pods[name]["spec"]["topologySpreadConstraints"]
        assert selected(spread["labelSelector"]["matchLabels"]) == {name}
        assert selected(specs["PodDisruptionBudget", name]["selector"]["matchLabels"]) == {name}
        assert selected(specs["Service", name]["selector"]) == {name}
        assert specs["Service", name]["clusterIP"] == "None"
        assert specs["HorizontalPodAutoscaler", name]["scaleTargetRef"]["name"] == name
        assert f"--shard-tls-name={HOST}" in pods[name]["spec"]["containers"][0]["args"]


def test_shards_are_updated_and_refreshed_with_no_failed_call(plane, names, sources, tmp_path):
    common = (
        GUARDED
        | CLAIM
        | {
            "tls.clientCertificates": True,
            "shards.tlsName": "localhost",
            "minReadySeconds": DNS_CACHE_SECONDS + 2,
            "shards.preStopSeconds": DNS_CACHE_SECONDS + 2,
        }
    )
    blue = {"shards.sets.blue": {"count": 2, "path": "monday", "above": "0B"}}
    copies = {"volume": {"csi": {"driver": "copies.example"}}, "version": "v2"}
    green = {"shards.sets.green": {"count": 3, "path": "tuesday", "above": "0B"} | copies}

    def upgrade(serve, values, code=0):
        flags = settings(common | values | {"shards.serve": serve})
        flags += ["--install", "--wait", "--timeout=2m"]
        return plane.helm("upgrade", "shop", CHART, *flags, code=code)

    def look_up():
        try:
            rows = items[ids]
            days = (day for day, table in ITEMS.items() if np.array_equal(rows, table[ids]))
            outcomes.append(next(days, "wrong rows"))
        except gatherd.Error as error:
            outcomes.append(str(error))
        time.sleep(0.01)

    files = {"cert_file": str(sources / "client.crt"), "key_file": str(sources / "client.key")}
    tls = gatherd.Tls(ca_file=str(sources / "ca.crt"), server_name="localhost", **files)
    ids, outcomes = [59, 0, 30, 0], []
    with Node(plane, names, sources, tmp_path) as node, contextlib.ExitStack() as stack:
        upgrade("blue", blue)
        stack.callback(plane.helm, "uninstall", "shop")
        gd = gatherd.connect("shop-gatherd.default.svc:50051", token="writer", tls=tls)
        items = stack.enter_context(gd).tensor("items")
        stack.enter_context(repeating(look_up))

        for change in ({"count": 3}, {"path": "tuesday"}, {"version": "v2"}):
            changed = {"shards.sets.blue": blue["shards.sets.blue"] | change}
            assert "a rolling update to" in upgrade("blue", changed, code=1)
        assert "clients are using the set blue" in upgrade("green", green, code=1)
        assert "green-0 is not ready" in upgrade("green", blue | green, code=1)
        assert "lose its shards" in upgrade("", {}, code=1)

        # A rolling update, which also mixes loaded and mapped files.
        first_pods = set(node.pods)
        common["load.map"] = True
        upgrade("blue", blue)
        eventually(lambda: first_pods.isdisjoint(node.pods), seconds=60)

        upgrade("blue", blue | green)
        assert set(outcomes) == {"monday"}
        upgrade("green", blue | green)
        upgrade("green", green)
        eventually(lambda: all("-green-" in name for name in list(node.pods)), seconds=60)
        calls = len(outcomes)
        eventually(lambda: len(outcomes) > calls + 100)
        assert set(outcomes) == {"monday", "tuesday"}
        assert set(outcomes[-50:]) == {"tuesday"}

        assert len(node.pods) == 6
        for pod in node.pods.values():
            command = ["gatherctl", "shards", "--token-file=/etc/gatherd/tokens/shard", "--json"]
            shards = json.loads(pod.run(pod.spec["containers"][0], *command))
            assert [shard["rows"][0]["end"] for shard in shards] == [20, 40, 60]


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


def compose(file="compose.yaml", code=0, **env):
    command = ["docker-compose", "--file", DEPLOY / file, "config", "--format=json"]
    return run(*command, code=code, env={"PATH": os.environ["PATH"]} | env)


def test_compose_needs_a_token_and_publishes_on_loopback():
    assert "GATHERD_TOKEN" in compose(code=1)
    services = json.loads(compose(GATHERD_TOKEN="secret"))["services"].values()
    assert {port["host_ip"] for service in services for port in service["ports"]} == {"127.0.0.1"}


def test_the_shards_of_the_compose_file_serve_one_table(names, sources, tmp_path):
    table = arange(1000, 512)
    np.save(tmp_path / "items.npy", table)
    env = {"TABLES": str(tmp_path), "SHARD_TOKEN_FILE": str(sources / "tokens/shard")}
    config = json.loads(compose("compose-shards.yaml", GATHERD_TOKEN="secret", **env))
    with contextlib.ExitStack() as stack:
        servers = []
        for number, (name, service) in enumerate(config["services"].items(), start=2):
            [volume], [secret], [port] = service["volumes"], service["secrets"], service["ports"]
            assert port["host_ip"] == "127.0.0.1"
            mounts = {
                volume["target"]: volume["source"],
                secret["target"]: config["secrets"][secret["source"]]["file"],
            }
            env = {key: mounts.get(value, value) for key, value in service["environment"].items()}
            [host] = names[name] = [Host(f"10.1.0.{number}")]
            servers.append(
                stack.enter_context(Server(listen=f"{host.ip}:{port['target']}", env=env))
            )

        for server in servers:
            with gatherd.connect(server.address, token="secret") as gd:
                assert_same(gd.tensor("items")[[999, 0, 500]], table[[999, 0, 500]])
            shards = Gatherctl(server.address, tmp_path).json(
                "shards", "--token-file", sources / "tokens/shard"
            )
            assert [shard["calls"] for shard in shards if not shard["own"]] == [1]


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
