apiVersion: v1
kind: Service
metadata: {name: dask-scheduler}
spec:
  selector: {app: dask-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-scheduler}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: dask-scheduler}}
  template:
    metadata: {labels: {app: dask-scheduler}}
    spec:
      containers:
        - name: dask-scheduler
          image: imshard
          command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:8787",
                    --tls-ca-file, /run/secrets/tls/ca.pem, --tls-cert, /run/secrets/tls/dask.pem, --tls-key, /run/secrets/tls/dask.key]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "1", memory: 2Gi}
          # Dask's HTTP port has no password, so it stays on loopback and probes run inside the pod.
          readinessProbe: &health
            exec: {command: [python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8787/health')"]}
            initialDelaySeconds: 10
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 10
          livenessProbe: *health
          volumeMounts:
            - {name: home, mountPath: /home/imshard}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tls, secret: {secretName: tls}}
---
# One core a pod. Change the number of replicas at any time, even in mid-run.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-worker}
spec:
  replicas: 4
  selector: {matchLabels: {app: dask-worker}}
  template:
    metadata: {labels: {app: dask-worker}}
    spec:
      containers:
        - name: dask-worker
          image: imshard
          command: [dask, worker, "tls://dask-scheduler:8786", --nthreads, "1", --no-nanny, --dashboard-address, "127.0.0.1:8790",
                    --tls-ca-file, /run/secrets/tls/ca.pem, --tls-cert, /run/secrets/tls/dask.pem, --tls-key, /run/secrets/tls/dask.key]
          envFrom: [{configMapRef: {name: s3}}]
          env:
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: passwords, key: AWS_ACCESS_KEY_ID}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: passwords, key: AWS_SECRET_ACCESS_KEY}}}
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: OPENBLAS_NUM_THREADS, value: "1"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: 1500m, memory: 4Gi}
          livenessProbe:
            exec: {command: [python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8790/health')"]}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 10
          volumeMounts:
            - {name: home, mountPath: /home/imshard}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tls, secret: {secretName: tls}}
