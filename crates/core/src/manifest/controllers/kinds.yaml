# The kinds that only hold pod templates and counts. A file given to --workload-kinds has the same form, which
# docs/jobs.md describes.
version: 1
kinds:
  - group: kubeflow.org
    kind: TFJob
    podSets: [{each: spec.tfReplicaSpecs, template: template, count: replicas, port: {name: tfjob-port, number: 2222}}]
  - group: kubeflow.org
    kind: JAXJob
    podSets: [{each: spec.jaxReplicaSpecs, template: template, count: replicas, port: {name: jaxjob-port, number: 6666}}]
  - group: kubeflow.org
    kind: XGBoostJob
    podSets: [{each: spec.xgbReplicaSpecs, template: template, count: replicas, port: {name: xgboostjob-port, number: 9999}}]
  - group: kubeflow.org
    kind: PaddleJob
    podSets: [{each: spec.paddleReplicaSpecs, template: template, count: replicas, port: {name: master, number: 36543}}]
  - group: kubeflow.org
    kind: Notebook
    podSets: [{template: spec.template}]
  - group: sagemaker.amazonaws.com
    kind: HyperPodPyTorchJob
    podSets: [{each: spec.replicaSpecs, template: template, count: replicas}]
  - group: serving.knative.dev
    kind: Service
    podSets: [{template: spec.template}]
  - group: argoproj.io
    kind: Rollout
    podSets: [{template: spec.template, count: spec.replicas}]
  - group: keda.sh
    kind: ScaledJob
    podSets: [{template: spec.jobTargetRef.template, count: spec.jobTargetRef.parallelism}]
  - group: apps.openshift.io
    kind: DeploymentConfig
    podSets: [{template: spec.template, count: spec.replicas}]
  - group: ""
    kind: ReplicationController
    podSets: [{template: spec.template, count: spec.replicas}]
