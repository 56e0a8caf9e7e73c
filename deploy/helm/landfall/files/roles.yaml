# The rules of each ClusterRole. All but the reader exist only with auth.tokens.

caller:
  - {apiGroups: [landfall], resources: [placements], verbs: [get]}

# Apart from the caller, because Subscribe hands over the whole cluster.
subscriber:
  - {apiGroups: [landfall], resources: [snapshots], verbs: [watch]}

reviewer:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}

# Those of deploy/cluster-role.yaml, which a chart cannot reach. Both are made from the registry of kinds.
reader:
  - apiGroups: [""]
    resources:
      - nodes
      - namespaces
      - limitranges
      - resourcequotas
      - serviceaccounts
      - services
      - replicationcontrollers
      - persistentvolumes
      - persistentvolumeclaims
      - pods
    verbs: [list, watch]
  - apiGroups: ["scheduling.k8s.io"]
    resources:
      - priorityclasses
      - workloads
      - podgroups
    verbs: [list, watch]
  - apiGroups: ["node.k8s.io"]
    resources:
      - runtimeclasses
    verbs: [list, watch]
  - apiGroups: ["admissionregistration.k8s.io"]
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  - apiGroups: ["apps"]
    resources:
      - replicasets
      - statefulsets
      - daemonsets
      - deployments
    verbs: [list, watch]
  - apiGroups: ["batch"]
    resources:
      - jobs
      - cronjobs
    verbs: [list, watch]
  - apiGroups: ["jobset.x-k8s.io"]
    resources:
      - jobsets
    verbs: [list, watch]
  - apiGroups: ["kubeflow.org"]
    resources:
      - pytorchjobs
      - mpijobs
      - tfjobs
      - jaxjobs
      - xgboostjobs
      - paddlejobs
      - notebooks
    verbs: [list, watch]
  - apiGroups: ["serving.kserve.io"]
    resources:
      - inferenceservices
    verbs: [list, watch]
  - apiGroups: ["trainer.kubeflow.org"]
    resources:
      - trainjobs
      - trainingruntimes
      - clustertrainingruntimes
    verbs: [list, watch]
  - apiGroups: ["ray.io"]
    resources:
      - rayclusters
      - rayjobs
      - rayservices
    verbs: [list, watch]
  - apiGroups: ["leaderworkerset.x-k8s.io"]
    resources:
      - leaderworkersets
    verbs: [list, watch]
  - apiGroups: ["batch.volcano.sh"]
    resources:
      - jobs
    verbs: [list, watch]
  - apiGroups: ["policy"]
    resources:
      - poddisruptionbudgets
    verbs: [list, watch]
  - apiGroups: ["storage.k8s.io"]
    resources:
      - storageclasses
      - csinodes
      - csidrivers
      - csistoragecapacities
      - volumeattachments
    verbs: [list, watch]
  - apiGroups: ["resource.k8s.io"]
    resources:
      - deviceclasses
      - resourceslices
      - devicetaintrules
      - resourceclaims
      - resourceclaimtemplates
    verbs: [list, watch]
  - apiGroups: ["kueue.x-k8s.io"]
    resources:
      - resourceflavors
      - topologies
      - admissionchecks
      - workloadpriorityclasses
      - cohorts
      - clusterqueues
      - localqueues
      - workloads
    verbs: [list, watch]
  - apiGroups: ["scheduling.volcano.sh"]
    resources:
      - queues
      - podgroups
    verbs: [list, watch]
  - apiGroups: ["scheduling.run.ai"]
    resources:
      - queues
    verbs: [list, watch]
  - apiGroups: ["scheduling.x-k8s.io"]
    resources:
      - podgroups
    verbs: [list, watch]
  - apiGroups: ["topology.node.k8s.io"]
    resources:
      - noderesourcetopologies
    verbs: [list, watch]
  - apiGroups: ["karpenter.sh"]
    resources:
      - nodepools
      - nodeclaims
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
