apiVersion: apps/v1
kind: Deployment
metadata:
  name: analytics-service
  labels: {imdp/role: agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: analytics-service}
  template:
    metadata:
      labels: {app.kubernetes.io/name: analytics-service}
    spec:
      containers:
        # An example agent: put your own here. It mounts its token, and none of the sidecar's keys.
        - name: agent
          image: imdp
          args: [demo, agent, analytics-agent, "--listen=127.0.0.1:9000", --token-file=/keys/analytics-agent.token]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: agent-token, mountPath: /keys, readOnly: true}]
      volumes:
        - name: agent-token
          secret: {secretName: analytics-agent, defaultMode: 0440}
        - name: imdp-files
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: analytics-service}
              - secret: {name: analytics-service}
              - secret: {name: analytics-service-tls}
        - name: imdp-data
          persistentVolumeClaim: {claimName: analytics-service}
---
apiVersion: v1
kind: Service
metadata: {name: analytics-service}
spec:
  selector: {app.kubernetes.io/name: analytics-service}
  ports: [{name: imdp, port: 8701}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: analytics-service}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
