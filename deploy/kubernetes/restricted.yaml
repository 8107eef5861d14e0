# A patch for every pod.
- {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
# Variables named after services, such as DASK_SCHEDULER_PORT, would be read as settings.
- {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
- op: add
  path: /spec/template/spec/securityContext
  value:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
- {op: add, path: /spec/template/spec/volumes/-, value: {name: tmp, emptyDir: {}}}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: tmp, mountPath: /tmp}}
