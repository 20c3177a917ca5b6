# imdp as a native sidecar: it starts before the agent and stops after it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      initContainers:
        - name: imdp
          image: imdp
          args: [serve]
          restartPolicy: Always
          ports: [{name: imdp, containerPort: 8701}]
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
