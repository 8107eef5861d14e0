"""What the deployment files promise. .ci/deploy checks them against their tools' schemas."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

from imshard.config.layers import read_layers, resolve

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DOCUMENTS = [each for file in DEPLOY.glob("kubernetes/*.yaml") for each in yaml.safe_load_all(file.read_text())]
WORKLOADS = [each for each in DOCUMENTS if isinstance(each, dict) and "template" in each.get("spec", {})]


def test_compose_publishes_only_on_loopback_and_has_no_default_password():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    variables = [item for service in SERVICES.values() for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if re.search("PASSWORD|KEY|AUTH|DATABASE", name)]
    assert secrets and all(re.search(r"\$\{\w+:\?", value) for value in secrets)


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda each: each["metadata"]["name"])
def test_each_pod_is_limited_and_probed_and_runs_the_command_that_compose_does(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    assert set(container["resources"]["limits"]) == {"cpu", "memory"}
    assert "livenessProbe" in container or workload["kind"] == "Job"
    assert container.get("command") == SERVICES[workload["metadata"]["name"]].get("command")
    assert all("valueFrom" in each for each in container.get("env", []) if re.search("PASSWORD|KEY|AUTH", each["name"]))


@pytest.mark.parametrize("name", ["config.yaml", "slurm/config.yaml"])
def test_the_example_settings_are_valid_and_use_tls(name):
    assert resolve(read_layers({}, DEPLOY / name)).dask.tls_cert


def test_each_deployment_names_a_flow_and_its_parameters():
    deployments = yaml.safe_load((DEPLOY / "prefect.yaml").read_text())["deployments"]
    flows = [resolve_name(each["entrypoint"]) for each in deployments]
    assert [flow.name for flow in flows] == ["imshard-index", "imshard-train", "imshard-maintenance"]
    for flow, deployment in zip(flows, deployments, strict=True):
        assert set(deployment.get("parameters", {})) <= set(flow.parameters.properties)
