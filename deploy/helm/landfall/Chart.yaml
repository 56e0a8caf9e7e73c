apiVersion: v2
name: landfall
description: Tells where a Kubernetes GPU job would land before any pod exists; if nowhere, why
type: application
version: 0.1.0
appVersion: 0.1.0
# The first release in which scaling on one container's CPU, and evicting unready pods, are on by default.
kubeVersion: ">=1.27.0-0"
keywords: [scheduler, gpu, grpc]
