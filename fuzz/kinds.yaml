# Seeds for the kinds of job that the recorded cases lack. Each list is one manifest.
- - {apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: a}, spec: {replicatedJobs: &jobs [
      {name: node, replicas: 2, template: {spec: {parallelism: 2, completionMode: Indexed, template: &template {
        metadata: {labels: {app: a}, annotations: {kueue.x-k8s.io/podset-required-topology: kubernetes.io/hostname}},
        spec: {restartPolicy: Never, tolerations: [{operator: Exists}],
               containers: [{name: node, image: a, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}}]}}
- - {apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {name: a}, spec: {elasticPolicy: {minReplicas: 1},
      pytorchReplicaSpecs: {Master: &role {replicas: 2, template: *template}, Worker: *role}}}
- - {apiVersion: kubeflow.org/v2beta1, kind: MPIJob, metadata: {name: a}, spec: {
      runPolicy: {schedulingPolicy: {minAvailable: 3}}, mpiReplicaSpecs: {Launcher: *role, Worker: *role}}}
- - {apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: a}, spec: {runtimeRef: {name: torch},
      trainer: {numNodes: 3, resourcesPerNode: {limits: {nvidia.com/gpu: 2}}}}}
  - {apiVersion: trainer.kubeflow.org/v1alpha1, kind: ClusterTrainingRuntime, metadata: {name: torch}, spec: {
      mlPolicy: {numNodes: 2, mpi: {runLauncherAsNode: true}}, template: {spec: {replicatedJobs: *jobs}}}}
- - {apiVersion: ray.io/v1, kind: RayJob, metadata: {name: a}, spec: {rayClusterSpec: {enableInTreeAutoscaling: true,
      headGroupSpec: {template: *template},
      workerGroupSpecs: [{groupName: g, replicas: 2, minReplicas: 1, maxReplicas: 4, numOfHosts: 2, template: *template}]}}}
- - {apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: a}, spec: {replicas: 2,
      leaderWorkerTemplate: {size: 2, leaderTemplate: *template, workerTemplate: *template}}}
- - {apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: a}, spec: {minAvailable: 2,
      tasks: [{name: a, replicas: 3, minAvailable: 1, template: *template}]}}
- - {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {replicas: 2, ordinals: {start: 1},
      selector: {matchLabels: {app: a}}, template: *template, volumeClaimTemplates: [{metadata: {name: data},
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}
- - {apiVersion: batch/v1, kind: Job, spec: {parallelism: 3, activeDeadlineSeconds: 60, template: *template}, metadata: {
      name: a, namespace: research, labels: {kueue.x-k8s.io/queue-name: batch},
      annotations: {kueue.x-k8s.io/job-min-parallelism: "1"}}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: a, namespace: research}, spec: {hard: {pods: 2}}}
- - {apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: a}, spec: {predictor: {
      minReplicas: 2, model: {modelFormat: {name: a}, resources: {limits: {nvidia.com/gpu: 1}}}}}}
- - {apiVersion: sparkoperator.k8s.io/v1beta2, kind: SparkApplication, metadata: {name: a}, spec: {image: a, type: Python,
      driver: {cores: 1, memory: 512m}, executor: {instances: 2, memory: 2g, gpu: {name: nvidia.com/gpu, quantity: 1}}}}
- - {apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: a}, spec: {entrypoint: all, templates: [
      {name: all, steps: [[{name: a, template: one}]]},
      {name: one, container: {image: a, resources: {limits: {nvidia.com/gpu: 1}}}}]}}
