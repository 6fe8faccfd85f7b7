apiVersion: v2
name: outgate
description: A shared egress gateway for AI browser agents
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
