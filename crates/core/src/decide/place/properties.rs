//! Random jobs on tiny clusters, against Filter and brute force.

use std::collections::HashSet;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::*;
use crate::cancellation::Cancellation;
use crate::decide::{AdmittedPod, Candidates, Pipeline, PodQuery, Unanswered};
use crate::index::Slot;
use crate::manifest::{Decoder, Workload};
use crate::model::{Event, Kind, PodInfo, PodInterners, Settings, Text, names};
use crate::visibility::PodVisibility;

const CASES: u64 = 1000;
const APPS: [&str; 3] = ["a", "b", "c"];

struct Case {
    cluster: Snapshot,
    workload: Workload,
    locality: Locality,
    settings: Settings,
    candidates: Candidates,
    visibility: PodVisibility,
}

fn template(random: &mut Rng, app: &str) -> Value {
    let limits = json!({"cpu": random.u32(1..=3), names::NVIDIA_GPU: random.u32(0..=2)});
    let mut spec = json!({"containers": [{"name": "main", "image": "app", "resources": {"limits": limits}}]});
    for _ in 0..random.u32(0..=2) {
        let (key, app) =
            ([names::HOSTNAME, "rack"][random.usize(..2)], [app, APPS[random.usize(..3)]][random.usize(..2)]);
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        match random.u32(..6) {
            0 => spec["affinity"]["podAffinity"] = required,
            1 | 2 => spec["affinity"]["podAntiAffinity"] = required,
            3 => {
                let mut constraint = term;
                (constraint["maxSkew"], constraint["whenUnsatisfiable"]) =
                    (random.u32(1..=2).into(), "DoNotSchedule".into());
                spec["topologySpreadConstraints"] = json!([constraint]);
            }
            4 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
            _ => spec["nodeSelector"] = json!({"rack": format!("r{}", random.u32(..2))}),
        }
    }
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

impl Case {
    fn new(seed: u64) -> Self {
        let (random, mut cluster, mut decoder) = (&mut Rng::with_seed(seed), Snapshot::default(), Decoder::default());
        let mut add = |kind, object: Value| cluster.apply(&decoder.decode(kind, &object.to_string()).unwrap());
        let nodes = random.usize(2..=4);
        for name in (0..nodes).map(|at| format!("n{at}")) {
            let mut labels = json!({names::HOSTNAME: name, "block": format!("b{}", random.u32(..2))});
            if random.u32(..8) > 0 {
                labels["rack"] = format!("r{}", random.u32(..2)).into();
            }
            let allocatable =
                json!({"cpu": 2 * random.u32(2..=4), names::NVIDIA_GPU: 2 * random.u32(1..=2), "pods": 4});
            add(
                Kind::Node,
                json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}}),
            );
        }
        for at in 0..random.usize(..3) {
            let (app, node) = (APPS[random.usize(..3)], format!("n{}", random.usize(..nodes)));
            let mut pod = template(random, app);
            (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (format!("old-{at}").into(), "default".into());
            if random.u32(..5) == 0 {
                pod["status"] = json!({"nominatedNodeName": node});
            } else {
                pod["spec"]["nodeName"] = node.into();
            }
            add(Kind::Pod, pod);
        }
        let sets = random.usize(1..=3);
        let job = |app: &&str| {
            let spec = json!({"parallelism": random.usize(1..=6 / sets), "template": template(random, app)});
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": app}, "spec": spec})
        };
        let workload = Workload::from_documents(APPS[..sets].iter().map(job).collect(), "").unwrap();
        let required = [Some("block"), Some("rack"), None, None, None][random.usize(..5)].map(Into::into);
        let preferred = (random.u32(..4) == 0).then(|| "rack".into());
        let locality = Locality { levels: vec!["block".into(), "rack".into()], required, preferred, sets: Vec::new() };
        let (settings, candidates, visibility) = Default::default();
        Self { cluster, workload, locality, settings, candidates, visibility }
    }

    fn query<'a>(&'a self, cluster: &'a Snapshot, set: usize) -> PodQuery<'a> {
        let Self { workload, settings, candidates, visibility, .. } = self;
        PodQuery { cluster, settings, workload, set: &workload.pod_sets[set], candidates, visibility }
    }

    fn job(&self) -> Job<'_> {
        Job {
            query: self.query(&self.cluster, 0),
            sets: &self.workload.pod_sets,
            locality: &self.locality,
            position: 0,
        }
    }

    fn counts(&self) -> Vec<usize> {
        self.workload.pod_sets.iter().map(|set| set.count as usize).collect()
    }

    /// The node's labels down to the required level.
    fn domain(&self, node: Slot) -> Option<Vec<&Text>> {
        let Locality { levels, required, .. } = &self.locality;
        let depth = levels.iter().position(|key| Some(key) == required.as_ref()).map_or(0, |at| at + 1);
        levels[..depth].iter().map(|key| self.cluster.nodes.get(node).label(key)).collect()
    }

    /// The cluster with one more pod of the set on each node that Filter and the topology allow.
    fn successors(&self, cluster: &Snapshot, placed: &[(usize, Slot)], set: usize) -> Vec<(Slot, Snapshot)> {
        let admitted = AdmittedPod::new(self.query(cluster, set)).unwrap();
        let feasible = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible();
        let is_near = |&node: &Slot| {
            self.domain(node).is_some() && placed.iter().all(|&(_, other)| self.domain(other) == self.domain(node))
        };
        let bind = |node| {
            let (mut pod, mut next) = (admitted.pod.clone(), cluster.clone());
            (pod.metadata.name, pod.spec.node_name) =
                (format!("new-{}", placed.len()).into(), cluster.nodes.name(node).clone());
            next.apply(&Event::apply(PodInfo::new(pod, &mut PodInterners::default())));
            (node, next)
        };
        feasible.ones().filter(is_near).map(bind).collect()
    }

    /// The most pods that can be bound, in any order, with no more than `limits` of each set.
    fn brute_force(&self, cluster: &Snapshot, limits: &[usize]) -> usize {
        let (mut open, mut seen, mut most) = (vec![(cluster.clone(), Vec::new())], HashSet::new(), 0);
        while let Some((cluster, placed)) = open.pop().filter(|_| most < limits.iter().sum()) {
            most = most.max(placed.len());
            for set in
                (0..limits.len()).filter(|&set| placed.iter().filter(|&&(of, _)| of == set).count() < limits[set])
            {
                for (node, next) in self.successors(&cluster, &placed, set) {
                    let placed = placed.iter().copied().chain([(set, node)]).sorted().collect_vec();
                    open.extend(seen.insert(placed.clone()).then_some((next, placed)));
                }
            }
        }
        most
    }

    fn replay(&self, assignments: &[Assignment]) -> Option<Vec<usize>> {
        let (mut cluster, mut placed) = (self.cluster.clone(), Vec::new());
        for it in assignments.iter().flat_map(|it| std::iter::repeat_n(it, it.count as usize)) {
            cluster = self.successors(&cluster, &placed, it.set).into_iter().find(|(node, _)| *node == it.node)?.1;
            placed.push((it.set, it.node));
        }
        Some((0..self.workload.pod_sets.len()).map(|set| placed.iter().filter(|it| it.0 == set).count()).collect())
    }

    fn without_pods(&self) -> Snapshot {
        let mut empty = self.cluster.clone();
        empty.extend(self.cluster.catalog.objects(Kind::Pod).map(|pod| Event::Delete(Kind::Pod, pod.key())));
        empty
    }
}

#[test]
fn a_yes_replays_through_filter_and_a_no_agrees_with_brute_force() {
    let mut verdicts = Vec::new();
    for seed in 0..CASES {
        let (case, cancellation) = (Case::new(seed), Cancellation::default());
        let (placement, counts) = (place(&case.job(), &cancellation, None).unwrap(), case.counts());
        let fits_on = |cluster: &Snapshot| case.brute_force(cluster, &counts) == counts.iter().sum::<usize>();
        assert!(verdict(&case.job(), &cancellation).unwrap() == placement.verdict, "seed {seed}: Watch would disagree");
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
        assert!(verdicts.iter().filter(|it| **it == verdict).count() as u64 > CASES / 20, "the cases are one-sided");
    }
}

#[test]
fn capacity_is_reachable_and_when_exact_cannot_be_beaten() {
    for seed in 0..CASES / 5 {
        let case = Case { locality: Locality::default(), ..Case::new(seed) };
        let answer = capacity(case.query(&case.cluster, 0), None, &Cancellation::default()).unwrap();
        let (count, most) = (answer.total.pods as usize, case.brute_force(&case.cluster, &[16]));
        assert!(count == most || count < most && !answer.is_exact, "seed {seed}: {count} against {most}");
    }
}

#[test]
fn a_halted_job_gets_no_answer() {
    let (case, cancellation) = (Case::new(0), Cancellation::default());
    cancellation.cancel();
    assert!(matches!(place(&case.job(), &cancellation, None), Err(Unanswered::Cancelled)));
}
