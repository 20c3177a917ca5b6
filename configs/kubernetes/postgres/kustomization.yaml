# Three replicas of each party on PostgreSQL. Each party's Secret also needs store-url, with a database of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../sqlite
  - disruption-budgets.yaml
patches:
  - path: replicas.patch.yaml
    target: {kind: Deployment}
  - target: {kind: Deployment, labelSelector: imdp/role=agent}
    patch: |
      - op: add
        path: /spec/template/spec/initContainers/0/env
        value: [{name: IMDP_STORE, value: "file:/etc/imdp/store-url"}]
  - target: {kind: Deployment, labelSelector: imdp/role=governance}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: IMDP_STORE, value: "file:/etc/imdp/store-url"}]
  - target: {kind: PersistentVolumeClaim}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: any}
