# All that Landfall reads. Only nodes and pods are required: without another kind, answers that need it carry a warning.
# The rules are made from crates/core/src/model/registry.rs, which says how.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: landfall
rules:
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
