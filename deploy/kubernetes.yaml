# Not run: no cluster was at hand. CI checks it against Kubernetes' schemas, and a test that its command lines parse.
#
# Three NATS nodes, two coordinators, and three workers: two ranks and a spare. docs/upgrading.md explains the upgrade.
# Build the image from deploy/Dockerfile, push it, and put its name in place of lockstep:latest. Then:
#
#   kubectl create secret generic lockstep --from-literal=token=t$(openssl rand -hex 16) --from-literal=api-key=$(openssl rand -hex 16)
#   kubectl apply -f deploy/kubernetes.yaml
#
# The token starts with a letter, because NATS would read one that starts with a digit as a number.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lockstep
spec:
  replicas: 2
  serviceName: lockstep
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: lockstep}
  template:
    metadata:
      labels: {app: lockstep}
    spec:
      terminationGracePeriodSeconds: 320 # above the preStop sleep and --drain-timeout
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: lockstep}}}
      containers:
        - name: lockstep
          image: lockstep:latest
          args:
            - serve
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --quantization=q8_0
            - --tensor-parallel-size=2
            - --failover
            - --local-workers=0
            - --nats=nats://lockstep-bus-0.lockstep-bus:4222,nats://lockstep-bus-1.lockstep-bus:4222,nats://lockstep-bus-2.lockstep-bus:4222
            - --host=0.0.0.0
            - --drain-timeout=5m
            - --log-format=json
          env:
            - name: LOCKSTEP_TOKEN
              valueFrom: {secretKeyRef: {name: lockstep, key: token}}
            - name: LOCKSTEP_API_KEY
              valueFrom: {secretKeyRef: {name: lockstep, key: api-key}}
          ports:
            - {name: http, containerPort: 8000}
          # /health is 503 while a group recovers, which a restart would only interrupt.
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          startupProbe: {httpGet: {path: /version, port: http}, periodSeconds: 5, failureThreshold: 720} # an hour to download
          livenessProbe: {httpGet: {path: /version, port: http}, timeoutSeconds: 5}
          # A Service does not try another pod, so this one must have left it before its port closes.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources:
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: cache, mountPath: /cache}
  volumeClaimTemplates: # the model is downloaded once, and not at each upgrade
    - metadata: {name: cache}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lockstep-worker
spec:
  replicas: 3 # the spare takes the rank of each worker in turn
  serviceName: lockstep-worker
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: lockstep-worker}
  template:
    metadata:
      labels: {app: lockstep-worker}
    spec:
      terminationGracePeriodSeconds: 310 # above --drain-timeout
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: worker
          image: lockstep:latest
          args:
            - worker
            - --nats=nats://lockstep-bus-0.lockstep-bus:4222,nats://lockstep-bus-1.lockstep-bus:4222,nats://lockstep-bus-2.lockstep-bus:4222
            - --health-listen=:8001
            - --drain-timeout=5m
            - --log-format=json
          env:
            - name: LOCKSTEP_TOKEN
              valueFrom: {secretKeyRef: {name: lockstep, key: token}}
          ports:
            - {name: probes, containerPort: 8001}
          readinessProbe: {httpGet: {path: /ready, port: probes}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /health, port: probes}, timeoutSeconds: 5}
          resources:
            limits: {cpu: "2", memory: 2Gi} # threads and KV memory follow these
          volumeMounts:
            - {name: cache, mountPath: /cache}
  volumeClaimTemplates: # weights that were sent are not fetched again
    - metadata: {name: cache}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lockstep-bus
data:
  nats.conf: |
    server_name: $POD_NAME
    port: 4222
    http_port: 8222
    authorization { token: $LOCKSTEP_TOKEN }
    jetstream { store_dir: /data }
    cluster {
      name: lockstep
      port: 6222
      authorization { user: route, password: $LOCKSTEP_TOKEN }
      routes: $ROUTES
    }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lockstep-bus
spec:
  replicas: 3
  serviceName: lockstep-bus
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app: lockstep-bus}
  template:
    metadata:
      labels: {app: lockstep-bus}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: lockstep-bus}}}
      containers:
        - name: nats
          image: nats:2.12
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: LOCKSTEP_TOKEN
              valueFrom: {secretKeyRef: {name: lockstep, key: token}}
            - name: ROUTES
              value: >-
                ["nats://route:$(LOCKSTEP_TOKEN)@lockstep-bus-0.lockstep-bus:6222",
                "nats://route:$(LOCKSTEP_TOKEN)@lockstep-bus-1.lockstep-bus:6222",
                "nats://route:$(LOCKSTEP_TOKEN)@lockstep-bus-2.lockstep-bus:6222"]
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2}
          volumeMounts:
            - {name: config, mountPath: /etc/nats}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: lockstep-bus}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep
spec:
  selector: {app: lockstep}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep-bus
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a node is ready only after it has reached the others
  selector: {app: lockstep-bus}
  ports:
    - {name: nats, port: 4222, targetPort: nats}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockstep
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: lockstep}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockstep-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: lockstep-worker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lockstep-bus
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: lockstep-bus}
