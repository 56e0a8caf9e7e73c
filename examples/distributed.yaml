# Four pods of two GPUs each, which start together or not at all, with the workers in one zone.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: distributed
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec: &pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.5
              resources:
                requests: {cpu: 8, memory: 64Gi}
                limits: {nvidia.com/gpu: 2}
    Worker:
      replicas: 3
      template:
        metadata:
          annotations:
            kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/zone
        spec: *pod
