apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: governance}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: governance}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: identity-service}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: identity-service}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: analytics-service}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: analytics-service}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: runbook-service}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: runbook-service}
