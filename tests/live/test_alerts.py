"""The chart's alerts, evaluated by Prometheus' own promtool on series that are made up."""

import pytest
import yaml

from chart import of_kind, render, succeeded, tool

WITH_ALERTS = {
    "monitoring": {"alerts": {"enabled": True}, "serviceMonitor": {"enabled": True}},
    "networkPolicy": {"enabled": False},
}
FOR_AN_HOUR = "x60"
HEALTHY = {
    "landfall_ready": "1+0",
    "landfall_stale": "0+0",
    'landfall_source_reconnects_total{reason="renewal"}': "0+600",
}
FAULTS = [
    ({}, []),
    ({"landfall_stale": "1+0"}, ["LandfallStale"]),
    ({"landfall_ready": "0+0"}, ["LandfallDown", "LandfallReplicaUnready"]),
    ({'landfall_source_errors_total{kind="Pod", reason="timeout"}': "0+1"}, ["LandfallSourceErrors"]),
    ({'landfall_source_errors_total{kind="Job", reason="forbidden"}': "0+1"}, []),
    ({'landfall_source_reconnects_total{reason="connection"}': "0+60"}, ["LandfallSourceReconnecting"]),
    ({'landfall_warnings_total{type="missing_kind"}': "0+1"}, ["LandfallMissingKinds"]),
    ({'landfall_work_waiting{pool="job"}': "3+0"}, ["LandfallWorkersSaturated"]),
    ({"landfall_refused_handshakes_total": "0+1"}, ["LandfallHandshakesRefused"]),
    ({'landfall_expander_choices_total{reason="unsure"}': "0+1"}, ["LandfallExpanderUndecided"]),
]


@pytest.mark.parametrize(("faults", "firing"), FAULTS)
def test_a_fault_fires_its_own_alerts_and_no_other(faults, firing, tmp_path):
    rule = of_kind("PrometheusRule", render(WITH_ALERTS))["landfall"]
    scraped = f'job="landfall", namespace="{rule["metadata"]["namespace"]}", pod="a", tier="server"'

    inputs = []
    for series, values in (HEALTHY | faults).items():
        name, _, labels = series.removesuffix("}").partition("{")
        inputs.append({"series": f"{name}{{{scraped}, {labels}}}", "values": values + FOR_AN_HOUR})
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "1h",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
    }
    test = {
        "rule_files": ["rules.yaml"],
        "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}],
    }

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    succeeded(tool("promtool", "test", "rules", tmp_path / "test.yaml"))
