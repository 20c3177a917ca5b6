apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      volumes:
        - name: imdp-data
          persistentVolumeClaim: null
          emptyDir: {sizeLimit: 64Mi}
