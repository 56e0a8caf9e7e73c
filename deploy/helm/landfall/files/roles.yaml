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
  - apiGroups: ["apps"]
    resources:
      - replicasets
      - statefulsets
      - daemonsets
    verbs: [list, watch]
  - apiGroups: ["batch"]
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
