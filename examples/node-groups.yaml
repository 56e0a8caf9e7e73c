# Groups that an autoscaler can grow, for `landfall plan --groups` and `--node-groups`.
# Without a template, a new node is like the live ones whose pool label has the group's name.
nodeGroups:
  - name: h100
    maxNodes: 16
    price: 88.5
    template:
      metadata:
        labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3, topology.kubernetes.io/zone: zone-a}
      spec:
        taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
      status:
        allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
  # The scale-from-zero trap: the product label appears only once a node is running, so this template lacks it.
  - name: h100-spot
    maxNodes: 16
    price: 31
    template:
      status:
        allocatable: {cpu: 192, memory: 2Ti, pods: 110, nvidia.com/gpu: 8}
