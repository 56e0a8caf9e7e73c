//! Tests of cards that are offered in partitions or in shares, in every RPC. No card may be given out twice.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{BlockerCause, DeviceShortfall, FixStepKind, Verdict, blocker};
use crate::support::{
    GPU_DRIVER, NOWHERE, Object, Server, assert_mentions, assert_only_missing_kind_warnings, claiming, gpu_request,
    holder, job_claiming, node, partitionable_cards, request_with, share_request, shareable_card, sized_request, slice,
};

/// A server whose node `a` has this many partitionable cards, of which these devices are held.
async fn partitioned(cards: usize, held: &[&str]) -> Server {
    let mut objects = vec![node("a"), node("plain")];
    objects.extend(partitionable_cards("a", cards));
    objects.extend(held.iter().flat_map(|device| holder(&format!("on-{device}"), "a", json!({"device": device}))));
    Server::with_devices("1.36.3", &objects).await
}

/// A server whose node `a` has one shareable card, with a share of each of these sizes taken.
async fn shared(version: &str, shares: &[&str]) -> Server {
    let mut objects = vec![node("a"), slice("a", [shareable_card()])];
    for (index, memory) in shares.iter().enumerate() {
        let share = json!({"shareID": format!("id-{index}"), "consumedCapacity": {"memory": memory}});
        objects.extend(holder(&format!("share-{index}"), "a", share));
    }
    Server::with_devices(version, &objects).await
}

async fn shortfall_on_a(server: &Server, manifest: &str) -> DeviceShortfall {
    match server.blockers(manifest, "a").await.remove(0).detail {
        Some(blocker::Detail::Devices(shortfall)) => shortfall,
        other => panic!("{other:?}"),
    }
}

/// Joins requests into one claim, and numbers them.
fn together(requests: impl IntoIterator<Item = Value>) -> Value {
    let numbered = |(index, claim): (usize, Value)| {
        Object(claim["requests"][0].clone()).with(json!({"name": format!("r{index}")})).0
    };
    json!({"requests": requests.into_iter().enumerate().map(numbered).collect_vec()})
}

#[tokio::test]
async fn explain_names_the_counter_and_frees_only_the_claims_that_hold_it() {
    let server = partitioned(2, &["gpu-0-left", "gpu-0-right", "gpu-1-right"]).await;
    let manifest = claiming(sized_request(1, "whole"));

    let answer = server.explain(&manifest, &[]).await;
    assert_eq!(answer.verdict(), Verdict::NotNow);
    assert_mentions(&answer.summary, &["on a,", "counter left in set gpu-0"]);
    assert_eq!(answer.nodes[0].blockers[0].cause(), BlockerCause::DevicesTaken);

    let [step] = &answer.fixes[0].steps[..] else { panic!("{:?}", answer.fixes) };
    assert_eq!(step.kind(), FixStepKind::FreeDevices);
    assert_eq!(step.description, "Free 1 device on a (held by default/on-gpu-1-right)");

    let counter = shortfall_on_a(&server, &manifest).await.counter.unwrap();
    assert_eq!([counter.device, counter.counter_set, counter.needed, counter.left], ["gpu-0", "gpu-0", "1", "0"]);
}

#[tokio::test]
async fn a_card_and_its_partitions_exclude_each_other_within_one_claim() {
    let server = partitioned(2, &[]).await;
    for (wholes, halves, fits) in [(1, 2, true), (1, 3, false), (2, 1, false)] {
        let claim = together([sized_request(wholes, "whole"), sized_request(halves, "half")]);
        let verdict = server.explain(claiming(claim), &[]).await.verdict();
        assert_eq!(verdict, if fits { Verdict::Fits } else { Verdict::Never }, "{wholes} and {halves}");
    }
    // Of the six devices that a request for any size matches, at most four can be had at once.
    assert_eq!(server.fits_on(claiming(gpu_request(4, json!([])))).await, ["a"]);
    assert_eq!(server.fits_on(claiming(gpu_request(5, json!([])))).await, NOWHERE);
}

#[tokio::test]
async fn a_hopeless_claim_on_many_partitions_is_refused_for_certain() {
    let server = partitioned(20, &[]).await;
    let answer = server.filter(claiming(together([sized_request(15, "whole"), sized_request(11, "half")]))).await;
    assert_eq!((answer.feasible_count, answer.unknown_count), (0, 0));
    assert_only_missing_kind_warnings(&answer.warnings);
}

#[tokio::test]
async fn place_and_capacity_draw_on_the_counters() {
    let server = partitioned(3, &["gpu-0-left"]).await;
    for (size, count) in [("whole", 2), ("half", 5)] {
        let capacity = server.capacity(claiming(sized_request(1, size)), "").await;
        assert_eq!((capacity.count, capacity.exact), (count, true), "{size}");
        assert_eq!(capacity.gpus.unwrap().free, 2);

        assert!(server.place(job_claiming(count, sized_request(1, size))).await.fits);
        let one_more = server.place(job_claiming(count + 1, sized_request(1, size))).await;
        assert_eq!((one_more.verdict(), one_more.proven), (Verdict::NotNow, true), "{size}");
    }
}

#[tokio::test]
async fn status_counts_each_card_once() {
    for (server, total, free) in
        [(partitioned(3, &["gpu-0-left"]).await, 3, 2), (shared("1.36.3", &["10Gi"]).await, 1, 0)]
    {
        let stock = server.status().await.gpus.remove(0);
        assert_eq!((stock.resource.as_str(), stock.total, stock.free), (GPU_DRIVER, total, free));
    }
}

#[tokio::test]
async fn devices_with_nodes_of_their_own_share_the_counters_of_their_pool() {
    let draws = |amount: &str| json!([{"counterSet": "rack", "counters": {"chips": {"value": amount}}}]);
    let in_rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]});
    let devices = [
        json!({"nodeName": "a", "consumesCounters": draws("2")}),
        json!({"nodeSelector": in_rack, "consumesCounters": draws("1")}),
    ];
    let of_pool = |slice: Object| {
        slice.spec(json!({"nodeName": null, "perDeviceNodeSelection": true, "pool": {"name": "rack", "resourceSliceCount": 2}}))
    };
    let counters = json!({"sharedCounters": [{"name": "rack", "counters": {"chips": {"value": "2"}}}]});
    let slices = [of_pool(slice("devices", devices)), of_pool(slice("counters", [])).spec(counters)];
    let nodes = [node("a"), node("b").label("rack", "1"), node("c")];
    let server = Server::with_devices("1.36.3", &[&nodes[..], &slices].concat()).await;

    assert_eq!(server.fits_on(claiming(gpu_request(1, json!([])))).await, ["a", "b"]);
    assert!(!server.place(job_claiming(2, gpu_request(1, json!([])))).await.fits);
}

#[tokio::test]
async fn shares_are_rounded_up_and_added_together() {
    let server = shared("1.36.3", &["10Gi"]).await;
    for (request, count) in [(gpu_request(1, json!([])), 3), (share_request("11Gi"), 1), (share_request("31Gi"), 0)] {
        let capacity = server.capacity(claiming(request.clone()), "").await;
        assert_eq!((capacity.count, capacity.exact), (count, true), "{request}");
        assert!(!server.place(job_claiming(count + 1, request)).await.fits);
    }

    // Two requests may share a device, but one request may not have it twice.
    assert_eq!(server.fits_on(claiming(together([share_request("20Gi"), share_request("1Gi")]))).await, ["a"]);
    assert_eq!(server.fits_on(claiming(together([share_request("20Gi"), share_request("11Gi")]))).await, NOWHERE);
    assert_eq!(server.fits_on(claiming(gpu_request(2, json!([])))).await, NOWHERE);
}

#[tokio::test]
async fn explain_names_the_capacity_and_frees_enough_shares() {
    let server = shared("1.36.3", &["10Gi", "20Gi"]).await;
    let manifest = claiming(share_request("25Gi"));

    let capacity = shortfall_on_a(&server, &manifest).await.capacity.unwrap();
    assert_eq!([capacity.name, capacity.needed, capacity.left], ["memory", "30Gi", "10Gi"]);
    let fix = server.explain(&manifest, &[]).await.fixes.remove(0);
    assert_mentions(&fix.steps[0].description, &["(held by default/share-1)"]);

    assert_eq!(server.explain(claiming(share_request("41Gi")), &[]).await.verdict(), Verdict::Never);
}

#[tokio::test]
async fn a_request_for_all_leaves_out_a_full_device_only_until_1_37() {
    let share = json!({"shareID": "id", "consumedCapacity": {"memory": "40Gi"}});
    let objects =
        [&[node("a"), slice("a", [shareable_card(), shareable_card()])][..], &holder("full", "a", share)].concat();
    let all = claiming(request_with(json!({"allocationMode": "All", "count": null})));

    assert_eq!(Server::with_devices("1.36.3", &objects).await.fits_on(&all).await, ["a"]);
    assert_eq!(Server::with_devices("1.37.0", &objects).await.fits_on(&all).await, NOWHERE);
}

#[tokio::test]
async fn a_fractional_range_rounds_to_whole_units_only_until_1_37() {
    let policy = json!({"default": "250m", "validRange": {"min": "250m", "step": "250m"}});
    let device =
        json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "1", "requestPolicy": policy}}});
    for (version, count) in [("1.36.3", 1), ("1.37.0", 2)] {
        let server = Server::with_devices(version, &[node("a"), slice("a", [device.clone()])]).await;
        assert_eq!(server.capacity(claiming(share_request("300m")), "").await.count, count, "{version}");
    }
}

#[tokio::test]
async fn distinct_attribute_holds_within_a_request_from_1_37() {
    let on_switch = |switch: u32| json!({"attributes": {"switch": {"int": switch}}});
    let objects = [
        node("alike"),
        slice("alike", [0, 0, 0].map(on_switch)),
        node("alternating"),
        slice("alternating", [0, 1, 0].map(on_switch)),
        node("different"),
        slice("different", [0, 1, 2].map(on_switch)),
    ];
    let distinct = json!({"constraints": [{"distinctAttribute": format!("{GPU_DRIVER}/switch")}]});
    let manifest = claiming(Object(gpu_request(3, json!([]))).with(distinct).0);

    assert_eq!(Server::with_devices("1.36.3", &objects).await.fits_on(&manifest).await, ["alternating", "different"]);
    assert_eq!(Server::with_devices("1.37.0", &objects).await.fits_on(&manifest).await, ["different"]);
}
