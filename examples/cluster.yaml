# The cluster behind `landfall demo` and `--demo`: GPUs of three models, and the usual complications.
# A real file comes from `landfall snapshot` or `kubectl get`.
apiVersion: landfall/v1
kind: ClusterInfo
kubernetesVersion: v1.34.3
schema: 3
suppliedKinds: [Service, LimitRange, PriorityClass, PodDisruptionBudget, StatefulSet]
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels: {kubernetes.io/hostname: cpu-1, topology.kubernetes.io/zone: zone-a}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-2
  labels: {kubernetes.io/hostname: cpu-2, topology.kubernetes.io/zone: zone-b}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-1
  labels: {kubernetes.io/hostname: l4-1, topology.kubernetes.io/zone: zone-b, nvidia.com/gpu.product: NVIDIA-L4}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 48, memory: 192Gi, pods: 110, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {kubernetes.io/hostname: a100-1, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: a100-2
  labels: {kubernetes.io/hostname: a100-2, topology.kubernetes.io/zone: zone-b, nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 96, memory: 1Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-1
  labels: {kubernetes.io/hostname: h100-1, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-2
  labels: {kubernetes.io/hostname: h100-2, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-3
  labels: {kubernetes.io/hostname: h100-3, topology.kubernetes.io/zone: zone-b, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
spec:
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
---
# Cordoned for maintenance.
apiVersion: v1
kind: Node
metadata:
  name: h100-4
  labels: {kubernetes.io/hostname: h100-4, topology.kubernetes.io/zone: zone-b, nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
spec:
  unschedulable: true
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
status:
  allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Pod
metadata:
  name: ablation-0
  namespace: research
  labels: {app: ablation}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: ablation, controller: true}]
spec:
  nodeName: h100-1
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers: [{name: main, image: "ablation:1", resources: {limits: {cpu: 16, memory: 192Gi, nvidia.com/gpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: eval-0, namespace: research, labels: {app: eval}}
spec:
  nodeName: h100-2
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers: [{name: main, image: "eval:1", resources: {limits: {cpu: 32, memory: 384Gi, nvidia.com/gpu: 4}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: chat-0, namespace: serving, labels: {app: chat}}
spec:
  nodeName: h100-3
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers: [{name: main, image: "chat:1", resources: {limits: {cpu: 56, memory: 672Gi, nvidia.com/gpu: 7}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: embed-0, namespace: serving, labels: {app: embed}}
spec:
  nodeName: a100-1
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers: [{name: main, image: "embed:1", resources: {limits: {cpu: 32, memory: 384Gi, nvidia.com/gpu: 4}}}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: batch, namespace: research}
spec: {clusterQueue: research}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: ablation, namespace: research, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  queueName: batch
  podSets:
    - name: main
      count: 1
      template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}
status:
  conditions:
    - {type: QuotaReserved, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}
    - {type: Admitted, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}
  admission:
    clusterQueue: research
    podSetAssignments: [{name: main, count: 1, flavors: {nvidia.com/gpu: h100}, resourceUsage: {nvidia.com/gpu: 2}}]
