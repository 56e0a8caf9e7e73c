//! Property tests of whole jobs: random ones on tiny clusters, checked against Filter and against brute force.

use std::collections::HashSet;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Assignment, JobQuery, TopologyRequest, capacity, place, verdict};
use crate::budget::{Budget, Cancellation, Exhausted};
use crate::decide::{AdmittedPod, Candidates, Pipeline, PodQuery, Unanswered, Verdict};
use crate::index::{Slot, Snapshot};
use crate::manifest::{Decoder, Workload};
use crate::model::{Event, Kind, PodInfo, PodInterners, Settings, Text, names};

const CASES: u64 = 1000;
const APPS: [&str; 3] = ["a", "b", "c"];

struct Case {
    cluster: Snapshot,
    workload: Workload,
    topology: TopologyRequest,
    settings: Settings,
    candidates: Candidates,
    budget: Budget,
}

/// A pod of one set, on a node.
type Placed = (usize, Slot);

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn random_template(random: &mut Rng, app: &str) -> Value {
    let limits = json!({"cpu": random.u32(1..=3), names::NVIDIA_GPU: random.u32(0..=2)});
    let mut spec = json!({"containers": [{"name": "main", "image": "app", "resources": {"limits": limits}}]});
    for _ in 0..random.u32(0..=2) {
        let key = pick(random, &[names::HOSTNAME, "rack"]);
        let any_app = pick(random, &APPS);
        let selected_app = pick(random, &[app, any_app]);
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": selected_app}}});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        match random.u32(..7) {
            0 => spec["affinity"]["podAffinity"] = required,
            1 | 2 => spec["affinity"]["podAntiAffinity"] = required,
            3 | 6 => {
                let mut constraint = term;
                constraint["maxSkew"] = random.u32(1..=2).into();
                constraint["whenUnsatisfiable"] = "DoNotSchedule".into();
                let earlier = spec["topologySpreadConstraints"].as_array().into_iter().flatten();
                let on_other_key = earlier.filter(|earlier| earlier["topologyKey"] != key).cloned();
                spec["topologySpreadConstraints"] = on_other_key.chain([constraint]).collect();
            }
            4 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
            _ => spec["nodeSelector"] = json!({"rack": format!("r{}", random.u32(..2))}),
        }
    }
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

fn random_cluster(random: &mut Rng) -> Snapshot {
    let mut cluster = Snapshot::default();
    let mut decoder = Decoder::default();
    let mut add = |kind, object: Value| cluster.apply(&decoder.decode(kind, &object.to_string()).unwrap());

    let node_count = random.usize(2..=4);
    for name in (0..node_count).map(|index| format!("n{index}")) {
        let mut labels = json!({names::HOSTNAME: name, "block": format!("b{}", random.u32(..2))});
        if random.u32(..8) > 0 {
            labels["rack"] = format!("r{}", random.u32(..2)).into();
        }
        let allocatable = json!({"cpu": 2 * random.u32(2..=4), names::NVIDIA_GPU: 2 * random.u32(1..=2), "pods": 4});
        add(Kind::Node, json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}}));
    }
    for index in 0..random.usize(..3) {
        let app = pick(random, &APPS);
        let node = format!("n{}", random.usize(..node_count));
        let mut pod = random_template(random, app);
        pod["metadata"]["name"] = format!("old-{index}").into();
        pod["metadata"]["namespace"] = "default".into();
        if random.u32(..5) == 0 {
            pod["status"] = json!({"nominatedNodeName": node});
        } else {
            pod["spec"]["nodeName"] = node.into();
        }
        add(Kind::Pod, pod);
    }
    cluster
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let cluster = random_cluster(random);

        let set_count = random.usize(1..=3);
        let job = |app: &&str| {
            let spec =
                json!({"parallelism": random.usize(1..=6 / set_count), "template": random_template(random, app)});
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": app}, "spec": spec})
        };
        let workload = Workload::from_documents(APPS[..set_count].iter().map(job).collect(), "").unwrap();

        let topology = TopologyRequest {
            levels: vec!["block".into(), "rack".into()],
            required: pick(random, &[Some("block"), Some("rack"), None, None, None]).map(Into::into),
            preferred: (random.u32(..4) == 0).then(|| "rack".into()),
            sets: Vec::new(),
        };
        let settings = Settings::default();
        Self { cluster, workload, topology, settings, candidates: Candidates::default(), budget: Budget::default() }
    }

    fn query<'a>(&'a self, cluster: &'a Snapshot, set: usize) -> PodQuery<'a> {
        let Self { workload, settings, candidates, budget, .. } = self;
        PodQuery { cluster, settings, workload, set: &workload.pod_sets[set], candidates, budget }
    }

    fn job(&self) -> JobQuery<'_> {
        let query = self.query(&self.cluster, 0);
        JobQuery { query, sets: &self.workload.pod_sets, topology: &self.topology, position: 0 }
    }

    fn counts(&self) -> Vec<usize> {
        self.workload.pod_sets.iter().map(|set| set.count as usize).collect()
    }

    /// The node's labels down to the required level, if it has them all.
    fn domain(&self, node: Slot) -> Option<Vec<&Text>> {
        let TopologyRequest { levels, required, .. } = &self.topology;
        let depth = levels.iter().position(|key| Some(key) == required.as_ref()).map_or(0, |index| index + 1);
        levels[..depth].iter().map(|key| self.cluster.nodes.get(node).label(key)).collect()
    }

    /// The cluster with one more pod of the set, for each node that Filter and the topology allow.
    fn successors(&self, cluster: &Snapshot, placed: &[Placed], set: usize) -> Vec<(Slot, Snapshot)> {
        let admitted = AdmittedPod::new(self.query(cluster, set)).unwrap();
        let feasible = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible();
        let is_near = |&node: &Slot| {
            self.domain(node).is_some() && placed.iter().all(|&(_, other)| self.domain(other) == self.domain(node))
        };
        let bind = |node| {
            let mut pod = admitted.pod.clone();
            pod.metadata.name = format!("new-{}", placed.len()).into();
            pod.spec.node_name = cluster.nodes.name(node).clone();
            let mut next = cluster.clone();
            next.apply(&Event::apply(PodInfo::new(pod, &mut PodInterners::default())));
            (node, next)
        };
        feasible.ones().filter(is_near).map(bind).collect()
    }

    /// The most pods that can be bound, in any order, with no more than `limits` of each set.
    fn brute_force(&self, cluster: &Snapshot, limits: &[usize]) -> usize {
        let mut to_visit = vec![(cluster.clone(), Vec::new())];
        let mut seen = HashSet::new();
        let mut most = 0;
        while most < limits.iter().sum()
            && let Some((cluster, placed)) = to_visit.pop()
        {
            most = most.max(placed.len());
            for set in (0..limits.len()).filter(|&set| count_of(&placed, set) < limits[set]) {
                for (node, next) in self.successors(&cluster, &placed, set) {
                    let placed = placed.iter().copied().chain([(set, node)]).sorted().collect_vec();
                    if seen.insert(placed.clone()) {
                        to_visit.push((next, placed));
                    }
                }
            }
        }
        most
    }

    /// Binds the pods one by one. Returns how many of each set that makes, or `None` if Filter refuses one.
    fn replay(&self, assignments: &[Assignment]) -> Option<Vec<usize>> {
        let mut cluster = self.cluster.clone();
        let mut placed = Vec::new();
        for &Assignment { set, node, count } in assignments {
            for _ in 0..count {
                let successors = self.successors(&cluster, &placed, set);
                (_, cluster) = successors.into_iter().find(|(allowed, _)| *allowed == node)?;
                placed.push((set, node));
            }
        }
        Some((0..self.workload.pod_sets.len()).map(|set| count_of(&placed, set)).collect())
    }

    fn without_pods(&self) -> Snapshot {
        let mut empty = self.cluster.clone();
        empty.extend(self.cluster.catalog.objects(Kind::Pod).map(|pod| Event::Delete(Kind::Pod, pod.key())));
        empty
    }
}

fn count_of(placed: &[Placed], set: usize) -> usize {
    placed.iter().filter(|&&(of_set, _)| of_set == set).count()
}

#[test]
fn a_yes_replays_through_filter_and_a_no_agrees_with_brute_force() {
    let mut verdicts = Vec::new();
    for seed in 0..CASES {
        let case = Case::new(seed);
        let placement = place(&case.job()).unwrap();
        let counts = case.counts();
        let fits_on = |cluster: &Snapshot| case.brute_force(cluster, &counts) == counts.iter().sum::<usize>();
        assert_eq!(verdict(&case.job()).unwrap(), placement.verdict, "seed {seed}: Watch would disagree");
        assert!(placement.is_proven, "seed {seed}: the search should settle a case this small");
        if placement.verdict == Verdict::Fits {
            assert_eq!(case.replay(&placement.assignments), Some(counts), "seed {seed}");
        } else {
            assert!(!fits_on(&case.cluster), "seed {seed}: it fits");
            assert!(placement.verdict != Verdict::Never || !fits_on(&case.without_pods()), "seed {seed}: it could fit");
            assert!(placement.sets.iter().any(|set| set.placed < set.count && set.obstacle.is_some()), "seed {seed}");
        }
        verdicts.push(placement.verdict);
    }
    for verdict in [Verdict::Fits, Verdict::NotNow, Verdict::Never] {
        let count = verdicts.iter().filter(|&&given| given == verdict).count() as u64;
        assert!(count > CASES / 20, "the cases are one-sided");
    }
}

#[test]
fn capacity_is_reachable_and_when_exact_cannot_be_beaten() {
    for seed in 0..CASES / 5 {
        let case = Case { topology: TopologyRequest::default(), ..Case::new(seed) };
        let answer = capacity(case.query(&case.cluster, 0), None).unwrap();
        let count = answer.total.pods as usize;
        let most = case.brute_force(&case.cluster, &[16]);
        assert!(count == most || count < most && !answer.is_exact, "seed {seed}: {count} against {most}");
    }
}

#[test]
fn a_cancelled_job_gets_no_answer() {
    let cancellation = Cancellation::default();
    let case = Case { budget: Budget::default().with_cancellation(cancellation.clone()), ..Case::new(0) };
    cancellation.cancel();
    assert!(matches!(place(&case.job()), Err(Unanswered::Exhausted(Exhausted::Cancelled))));
}
