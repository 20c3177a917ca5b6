# One replica of each party, with its store on a volume. docs/guides/deployment.md says which Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - governance.yaml
  - identity-service.yaml
  - analytics-service.yaml
  - runbook-service.yaml
patches:
  - path: pod.patch.yaml
    target: {kind: Deployment}
  - path: sidecar.patch.yaml
    target: {kind: Deployment, labelSelector: imdp/role=agent}
images:
  # Set newName and newTag to the image that you built and pushed. As it stands, no pull can succeed.
  - {name: imdp, newName: registry.invalid/imdp, newTag: unset}
generatorOptions:
  # imdp reloads its files, so a change needs no new pod.
  disableNameSuffixHash: true
configMapGenerator:
  - name: governance
    files: [imdp.yaml=mesh/governance.yaml, mesh/policy.yaml]
  - name: identity-service
    files: [imdp.yaml=mesh/identity-service.yaml]
  - name: analytics-service
    files: [imdp.yaml=mesh/analytics-service.yaml, mesh/analytics-service.manifest.yaml]
  - name: runbook-service
    files: [imdp.yaml=mesh/runbook-service.yaml, mesh/runbook-service.manifest.yaml]
