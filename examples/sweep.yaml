# Eight pods of one GPU each, through Kueue. The demo cluster's nodes have room for them, but its queue does not.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: research
  labels: {kueue.x-k8s.io/queue-name: batch}
spec:
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trial
          image: pytorch/pytorch:2.5
          resources:
            limits: {nvidia.com/gpu: 1}
