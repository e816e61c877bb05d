apiVersion: v2
name: slicekeeper
description: A fast drop-in replacement for the Kubernetes EndpointSlice, mirroring and Endpoints controllers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
