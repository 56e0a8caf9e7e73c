# Eight H100s on one node. The demo cluster has more than eight free, but not in one place.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: trainer
          image: pytorch/pytorch:2.5
          resources:
            requests: {cpu: 64, memory: 512Gi}
            limits: {nvidia.com/gpu: 8}
