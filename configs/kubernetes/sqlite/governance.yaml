apiVersion: apps/v1
kind: Deployment
metadata:
  name: governance
  labels: {imdp/role: governance}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: governance}
  template:
    metadata:
      labels: {app.kubernetes.io/name: governance}
    spec:
      containers:
        - name: imdp
          image: imdp
          args: [governance]
          ports: [{name: imdp, containerPort: 8700}]
          startupProbe:
            httpGet: {path: /readyz, port: imdp, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: imdp, scheme: HTTPS}
            periodSeconds: 5
          # /healthz stays up while the store is down, which a restart would not fix.
          livenessProbe:
            httpGet: {path: /healthz, port: imdp, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: imdp-files, mountPath: /etc/imdp, readOnly: true}
            - {name: imdp-data, mountPath: /data}
      volumes:
        - name: imdp-files
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: governance}
              - secret: {name: governance}
              - secret: {name: governance-tls}
        - name: imdp-data
          persistentVolumeClaim: {claimName: governance}
---
apiVersion: v1
kind: Service
metadata: {name: governance}
spec:
  selector: {app.kubernetes.io/name: governance}
  ports: [{name: imdp, port: 8700}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: governance}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
