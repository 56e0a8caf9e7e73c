apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
- schedulerName: multi-point-weights
  plugins:
    multiPoint:
      enabled:
      - name: TaintToleration
        weight: 7
      - name: NodeAffinity
- schedulerName: score-overrides-multi-point
  plugins:
    multiPoint:
      enabled:
      - name: NodeResourcesFit
        weight: 7
    score:
      enabled:
      - name: NodeResourcesFit
        weight: 3
      - name: TaintToleration
- schedulerName: only-fit
  plugins:
    multiPoint:
      enabled:
      - name: PrioritySort
      - name: DefaultBinder
      - name: NodeResourcesFit
      disabled:
      - name: '*'
- schedulerName: fit-first
  plugins:
    filter:
      enabled:
      - name: NodeResourcesFit
- schedulerName: filters-replaced
  plugins:
    filter:
      enabled:
      - name: NodePorts
      - name: NodeAffinity
      - name: TaintToleration
      disabled:
      - name: '*'
- schedulerName: taints-last
  plugins:
    multiPoint:
      enabled:
      - name: TaintToleration
      disabled:
      - name: TaintToleration
- schedulerName: taints-last-at-filter
  plugins:
    filter:
      enabled:
      - name: TaintToleration
      disabled:
      - name: TaintToleration
- schedulerName: no-affinity-filter
  plugins:
    filter:
      disabled:
      - name: NodeAffinity
- schedulerName: no-volume-filters
  plugins:
    filter:
      disabled:
      - name: VolumeBinding
      - name: VolumeRestrictions
      - name: VolumeZone
- schedulerName: no-volume-plugins
  plugins:
    multiPoint:
      disabled:
      - name: VolumeBinding
      - name: VolumeRestrictions
- schedulerName: no-preemption
  plugins:
    postFilter:
      disabled:
      - name: DefaultPreemption
- schedulerName: no-post-filters
  plugins:
    postFilter:
      disabled:
      - name: '*'
- schedulerName: preemption-first
  plugins:
    postFilter:
      enabled:
      - name: DefaultPreemption
- schedulerName: no-devices
  plugins:
    multiPoint:
      disabled:
      - name: DynamicResources
- schedulerName: one-scorer
  plugins:
    score:
      enabled:
      - name: NodeAffinity
        weight: 4
      disabled:
      - name: '*'
- schedulerName: ignored-resources
  pluginConfig:
  - name: NodeResourcesFit
    args:
      ignoredResources:
      - example.com/licence
      - cpu
      ignoredResourceGroups:
      - nvidia.com
- schedulerName: added-affinity
  pluginConfig:
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions:
            - key: topology.kubernetes.io/zone
              operator: In
              values:
              - z2
          - matchFields:
            - key: metadata.name
              operator: In
              values:
              - a
- schedulerName: hard-default-spread
  pluginConfig:
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints:
      - maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        topologyKey: topology.kubernetes.io/zone
      - maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        topologyKey: kubernetes.io/hostname
        nodeTaintsPolicy: Honor
- schedulerName: no-default-spread
  pluginConfig:
  - name: PodTopologySpread
    args:
      defaultingType: List
- schedulerName: odd-resources
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources:
        - name: ephemeral-storage
          weight: 3
        - name: pods
          weight: 2
        - name: nvidia.com/gpu
          weight: 0
        - name: cpu
          weight: 1
        - name: cpu
          weight: 4
  - name: NodeResourcesBalancedAllocation
    args:
      resources:
      - name: nvidia.com/gpu
        weight: 1
      - name: ephemeral-storage
        weight: 1
      - name: cpu
        weight: 1
- schedulerName: falling-curve
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: RequestedToCapacityRatio
        requestedToCapacityRatio:
          shape:
          - utilization: 10
            score: 9
          - utilization: 47
            score: 0
