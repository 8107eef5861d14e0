apiVersion: v1
kind: Service
metadata: {name: prefect-server}
spec:
  selector: {app: prefect-server}
  ports: [{port: 4200}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: prefect-server}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect-server}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: prefect-server}}
  template:
    metadata: {labels: {app: prefect-server}}
    spec:
      containers:
        - name: prefect-server
          image: imshard
          command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: passwords, key: POSTGRES_PASSWORD}}}
            - {name: PREFECT_SERVER_API_AUTH_STRING, valueFrom: {secretKeyRef: {name: passwords, key: PREFECT_API_AUTH_STRING}}}
            - {name: PREFECT_SERVER_DATABASE_CONNECTION_URL, value: "postgresql+asyncpg://prefect:$(POSTGRES_PASSWORD)@postgres:5432/prefect"}
            - {name: PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE, value: prefect.server.concurrency.lease_storage.filesystem}
            - {name: PREFECT_UI_API_URL, value: /api}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe: {httpGet: {path: /api/health, port: 4200}, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /api/health, port: 4200}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /api/ready, port: 4200}, timeoutSeconds: 10}
          volumeMounts:
            - {name: home, mountPath: /home/imshard}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: prefect-server}}
---
# Flow runs start here, so this pod is the driver: docs/deployment.md says how its memory grows.
apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect-worker}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: prefect-worker}}
  template:
    metadata: {labels: {app: prefect-worker}}
    spec:
      containers:
        - name: prefect-worker
          image: imshard
          command: [prefect, worker, start, --pool, imshard, --type, process, --limit, "1", --with-healthcheck]
          envFrom: [{configMapRef: {name: s3}}]
          env:
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: passwords, key: AWS_ACCESS_KEY_ID}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: passwords, key: AWS_SECRET_ACCESS_KEY}}}
            - {name: PREFECT_API_AUTH_STRING, valueFrom: {secretKeyRef: {name: passwords, key: PREFECT_API_AUTH_STRING}}}
            - {name: PREFECT_API_URL, value: "http://prefect-server:4200/api"}
            - {name: PREFECT_WORKER_WEBSERVER_HOST, value: 127.0.0.1}
            - {name: PREFECT_WORKER_WEBSERVER_PORT, value: "8080"}
            - {name: IMSHARD_CONFIG, value: /etc/imshard/config.yaml}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          livenessProbe:
            exec: {command: [python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"]}
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 20
            failureThreshold: 10
          volumeMounts:
            - {name: home, mountPath: /home/imshard}
            - {name: settings, mountPath: /etc/imshard, readOnly: true}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: settings, configMap: {name: settings}}
        - {name: tls, secret: {secretName: tls}}
---
# Fails until the worker has created the work pool. It deletes itself, so that the next `apply` registers again.
apiVersion: batch/v1
kind: Job
metadata: {name: register}
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 60
  template:
    metadata: {labels: {app: register}}
    spec:
      restartPolicy: OnFailure
      containers:
        - name: register
          image: imshard
          command: [prefect, --no-prompt, deploy, --all, --prefect-file, /etc/imshard/prefect.yaml]
          env:
            - {name: PREFECT_API_AUTH_STRING, valueFrom: {secretKeyRef: {name: passwords, key: PREFECT_API_AUTH_STRING}}}
            - {name: PREFECT_API_URL, value: "http://prefect-server:4200/api"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: home, mountPath: /home/imshard}
            - {name: settings, mountPath: /etc/imshard, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: settings, configMap: {name: settings}}
