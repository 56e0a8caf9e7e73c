//! Tests of PlanScaleUp and `landfall plan`, which say what nodes to add to which node groups.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{PlaceRequest, PlanScaleUpRequest, PlanScaleUpResponse, template_gap};
use crate::support::{
    GPU, Object, Server, TempFile, ZONE, assert_error, assert_mentions, documents, landfall, message, node, object, pod,
};

const POOL: &str = "cloud.google.com/gke-nodepool";

fn job(name: &str, pods: u32, pod: &Object) -> Object {
    object("batch/v1", "Job", name).spec(json!({"parallelism": pods, "template": pod.template()}))
}

fn group(name: &str, template: &Object, extra: Value) -> Value {
    Object(json!({"name": name, "template": template.to_string()})).with(extra).0
}

async fn plan(server: &Server, workload: impl ToString, groups: Value) -> PlanScaleUpResponse {
    let request: PlanScaleUpRequest =
        message(json!({"workload": {"manifest": workload.to_string()}, "groups": groups}));
    server.placement().plan_scale_up(request).await.unwrap().into_inner()
}

/// Says what the plan adds, as in "1 large, 2 small".
fn additions(plan: &PlanScaleUpResponse) -> String {
    plan.additions.iter().map(|addition| format!("{} {}", addition.nodes, addition.group)).join(", ")
}

#[tokio::test]
async fn a_plan_uses_the_room_that_exists_and_buys_the_fewest_gpus_or_the_cheapest() {
    let server = Server::on(&[node("a").gpus(8), pod("busy").gpus(4).on("a")]).await;
    let groups =
        |large, small| json!([group("large", &node("t").gpus(8), large), group("small", &node("t").gpus(2), small)]);
    let pods = |count| job("train", count, &pod("p").gpus(2));
    let already = plan(&server, pods(2), groups(json!({}), json!({}))).await;

    assert_eq!((already.fits, additions(&already).as_str()), (true, ""));
    assert_eq!(additions(&plan(&server, pods(5), groups(json!({}), json!({}))).await), "3 small");

    let priced = plan(&server, pods(5), groups(json!({"price": 5}), json!({"price": 2}))).await;
    assert_eq!((additions(&priced).as_str(), priced.price), ("1 large", Some(5.0)));

    let capped = || groups(json!({"maxNodes": 1}), json!({"maxNodes": 2}));
    assert_eq!(additions(&plan(&server, pods(7), capped()).await), "1 large, 1 small");

    let too_large = plan(&server, pods(9), capped()).await;
    assert_eq!(
        (too_large.fits, additions(&too_large).as_str(), too_large.placement.unwrap().pod_sets[0].placed),
        (false, "", 8)
    );
}

#[tokio::test]
async fn groups_come_from_pool_labels_and_daemon_pods_are_allowed_for() {
    let pinned =
        json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]});
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
    let agent = pod("agent-x").resource("cpu", "8").on("a").with(json!({
        "metadata": {"ownerReferences": [owner]},
        "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pinned}}},
    }));
    let cordoned = node("a").gpus(8).label(POOL, "gpu").spec(json!({"unschedulable": true}));
    let server = Server::on(&[cordoned, agent, node("b").label(POOL, "cpu")]).await;
    let train = job("train", 4, &pod("p").gpus(1).resource("cpu", "32"));
    let answer = plan(&server, &train, json!([])).await;

    assert_eq!(additions(&answer), "4 gpu");
    assert_mentions(&answer.groups[0].reason, &["nvidia.com/gpu, has none"]);

    let fixes = server.explain(&train, &[]).await.fixes;
    assert!(fixes.iter().any(|fix| fix.steps[0].description == "Add 4 nodes to group gpu"), "{fixes:#?}");
}

#[tokio::test]
async fn a_template_that_lacks_what_the_job_needs_or_live_nodes_have_is_pointed_out() {
    use template_gap::Kind::{Label, Resource, Taint};
    let live = node("a").gpus(8).label(POOL, "gpu").label("model", "H100").taint("team", "ml", "NoSchedule");
    let server = Server::on(&[live]).await;
    let train = pod("p").gpus(8).spec(json!({"nodeSelector": {"model": "H100"}}));
    let bare = node("t").label(POOL, "gpu");
    let groups = json!([group("gpu", &bare, json!({})), group("new", &bare.clone().gpus(8), json!({}))]);
    let answer = plan(&server, &train, groups).await;

    let gaps = |index: usize| {
        let gaps = &answer.groups[index].gaps;
        gaps.iter().map(|gap| (gap.kind(), gap.name.as_str(), gap.needed_by_job, gap.on_live_nodes)).collect_vec()
    };
    assert_eq!(gaps(0), [(Resource, GPU, true, true), (Label, "model", true, true), (Taint, "team", false, true)]);
    assert_eq!(gaps(1), [(Label, "model", true, false)]);
    assert!(!answer.fits);
    assert!(answer.groups.iter().all(|group| !group.can_help && group.reason.contains("template lacks")));
}

#[tokio::test]
async fn each_plan_makes_the_job_fit_and_no_node_of_it_is_spare() {
    let mut planned = 0;
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut machine =
            |name: &str| node(name).gpus(1 << random.u32(..4)).resource("cpu", &(8 << random.u32(..4)).to_string());
        let server = Server::on(&[machine("a"), machine("b")]).await;
        let templates = ["0", "1", "2"].map(|name| machine(name).label(ZONE, name));
        let groups: Value = templates
            .iter()
            .enumerate()
            .map(|(index, template)| group(&index.to_string(), template, json!({"maxNodes": random.u32(1..7)})))
            .collect();
        let mut worker =
            pod("p").label("app", "train").gpus(1 << random.u32(..3)).resource("cpu", &random.u32(1..12).to_string());
        if random.bool() {
            worker = worker.requiring("podAntiAffinity", "train", "kubernetes.io/hostname");
        }
        let workload = documents(&[
            job("workers", random.u32(2..12), &worker),
            job("launcher", 1, &pod("p").resource("cpu", "6")),
        ]);
        let answer = plan(&server, &workload, groups).await;

        // Places the workload on the planned nodes, less one node of the group `spare`.
        let fits_without = async |spare: Option<&str>| {
            let mut changes = Vec::new();
            for addition in &answer.additions {
                let template = &templates[addition.group.parse::<usize>().unwrap()];
                let count = addition.nodes - u32::from(spare == Some(&addition.group));
                for index in 0..count {
                    let name = format!("{}-{index}", addition.group);
                    let node = template.clone().with(json!({"metadata": {"name": name}}));
                    changes.push(json!({"addNodes": node.label("kubernetes.io/hostname", &name).to_string()}));
                }
            }
            let request: PlaceRequest =
                message(json!({"workload": {"manifest": workload}, "whatIf": {"changes": changes}}));
            server.placement().place(request).await.unwrap().into_inner().fits
        };
        assert_eq!(fits_without(None).await, answer.fits, "seed {seed}");
        for addition in &answer.additions {
            assert!(!fits_without(Some(&addition.group)).await, "seed {seed}: {}", additions(&answer));
        }
        planned += usize::from(!answer.additions.is_empty());
    }

    assert!(planned >= 10, "{planned}");
}

#[test]
fn the_command_reads_groups_from_a_file() {
    let plan = |groups: &str| landfall(&["plan", "--demo", "-f", "examples/pretrain.yaml", "--groups", groups]);
    let answer = plan("examples/node-groups.yaml");
    assert_eq!(answer.code, 0, "{answer:#?}");
    assert_mentions(
        &answer.stdout,
        &["ADD 1 node to h100, for a price of 88.5", "lacks the label nvidia.com/gpu.product"],
    );
    assert_error(&plan(TempFile::new("nodeGroups: [{name: a, max: 3}]").path()), &["nodeGroups[0]", "maxNodes"]);
    assert_eq!(landfall(&["plan", "--demo", "-f", "examples/pretrain.yaml"]).code, 1);
}
