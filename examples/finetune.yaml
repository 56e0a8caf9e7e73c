# Two GPUs of any model. It fits on the demo cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: trainer
          image: pytorch/pytorch:2.5
          resources:
            requests: {cpu: 16, memory: 128Gi}
            limits: {nvidia.com/gpu: 2}
