apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  replicas: 1
  # A SQLite store takes one process at a time.
  strategy: {type: Recreate}
  template:
    spec:
      # The agent stops first (10 s here), then imdp takes shutdown_grace (25 s) and 5 s to close.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # A Service named imdp-something would otherwise set IMDP_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
