"""The web page, in Chromium, against a real server. Set SCREENSHOTS to a folder to get a picture of each test."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from controlplane import free_port
from objects import GPU, gpu_node, gpu_pod
from test_access import ASK, REVIEW, Caller

MARKUP = "<img src=x onerror=alert(1)>"
JOB = """apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: sidecar
          image: proxy:1
        - name: main
          image: job:1
          resources:
            limits: {nvidia.com/gpu: 1}
"""
expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, request):
    page = browser.new_page(viewport={"width": 1280, "height": 760})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"))
    page.close()
    assert faults == []


@pytest.fixture
def visit(page, serve, tmp_path):
    """Starts a server on these objects or with these flags, and opens a view of its page."""

    def start(view, *flags, objects=None):
        if objects:
            (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
            flags = ("--cluster", tmp_path / "cluster.json")
        address = f"127.0.0.1:{free_port()}"
        replica = serve(*(flags or ["--demo"]), "--http-listen", address)
        page.goto(f"http://{address}/#/{view}")
        return replica

    return start


def forecast(page, manifest):
    page.get_by_label("Manifest").fill(manifest)
    page.get_by_label("Manifest").press("Control+Enter")


def heading(page, name):
    return page.get_by_role("heading", name=name)


def test_a_job_starts_is_drawn_on_the_map_and_outlasts_a_reload(page, visit):
    visit("forecast")
    page.get_by_label("Example").select_option("finetune")
    expect(heading(page, "✓ Starts")).to_be_visible()
    page.get_by_role("link", name="See it on the map").click()
    page.reload()
    page.get_by_role("button", name="1 pod of the job").click()
    expect(page.locator("aside")).to_contain_text("nvidia.com/gpu=present:NoSchedule")


def test_a_job_that_a_quota_holds_is_fixed_with_one_click(page, visit):
    spec = {"hard": {f"requests.{GPU}": 2}}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "team", "namespace": "default"}, "spec": spec}
    visit("forecast", objects=[*(gpu_node(f"node-{number}") for number in range(4)), quota])
    forecast(page, JOB)
    expect(page.locator("details[open]")).to_contain_text("API server")
    page.get_by_role("button", name="Try it").first.click()
    expect(heading(page, "✓ Starts")).to_be_visible()
    assert "parallelism: 2" in page.get_by_label("Manifest").input_value()


def test_a_bad_manifest_points_at_its_line(page, visit):
    visit("forecast")
    forecast(page, JOB.replace("nvidia.com/gpu: 1", "nvidia.com/gpu: lots"))
    page.get_by_role("button", name="Line 15").click()
    selected = page.get_by_label("Manifest").evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")
    assert "lots" in selected


def test_a_repack_is_drawn_in_the_dark_on_a_narrow_window(page, visit):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 1100})
    visit("forecast?example=pretrain")
    expect(page.locator("details[open]")).to_contain_text("are not cordoned")
    page.get_by_role("link", name="See the moves").click()
    expect(page.get_by_role("button", name="research/ablation-0 leaves")).to_be_visible()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 400


def test_markup_in_a_label_stays_text(page, visit):
    node = gpu_node("a")
    node["metadata"]["labels"] |= {"nvidia.com/gpu.product": MARKUP}
    visit("gpus?node=a", objects=[node])
    expect(heading(page, MARKUP)).to_be_visible()
    expect(page.locator("aside")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_five_thousand_nodes_are_searched(page, visit):
    visit("gpus", objects=[gpu_node(f"node-{number}") for number in range(5000)])
    expect(page.locator("button.node")).to_have_count(5000)
    page.get_by_label("Search").fill("node-499")
    expect(page.locator("button.node:not([hidden])")).to_have_count(11)
    assert page.url.endswith("#/gpus?search=node-499")


def test_what_waits_is_listed_by_cause(page, visit):
    visit("pending", objects=[gpu_node("a"), gpu_pod("huge", gpus=64)])
    expect(heading(page, "Never: 1 pod, 64 GPUs")).to_be_visible()


def test_queues_show_their_use(page, visit):
    visit("pending")
    expect(page.get_by_role("row", name="research")).to_contain_text("2 of 8")
    expect(page.locator("main")).to_contain_text("in snapshot 1")


def test_a_stale_snapshot_and_then_a_lost_server_are_said_plainly(page, visit, serve):
    upstream = serve("--demo")
    follower = visit("gpus", "--upstream", upstream.url)
    expect(page.locator("#freshness")).to_contain_text("s old")
    upstream.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("Stale")
    follower.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("The server is gone")


def test_a_token_is_asked_for_and_is_not_kept(page, visit, account, cluster):
    account.grant(REVIEW)
    token = Caller(cluster, ASK).token
    visit("gpus", "--kubeconfig", account.kubeconfig, "--kubernetes-auth")
    page.get_by_label("Kubernetes token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("columnheader", name="Largest pod")).to_be_visible()
    assert token not in page.evaluate("() => JSON.stringify([location, localStorage, sessionStorage, document.cookie])")
