# A Ray cluster with GPU nodes, and the Prefect worker that trains on it: see docs/deployment.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: policyline
  annotations: {ray.io/overwrite-container-cmd: "true"}
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {num-cpus: "0", include-dashboard: "false"}
    template:
      metadata:
        labels: {app: policyline}
      spec:
        automountServiceAccountToken: false
        securityContext: &pod {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
        containers:
          - name: ray
            image: &image policyline:gpu
            envFrom: &secrets [{secretRef: {name: policyline}}]
            env: &environment [{name: RAY_AUTH_MODE, value: token}]
            securityContext: &container {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
            command: &start [bash, -c, 'eval "$KUBERAY_GEN_RAY_START_CMD"']
            ports: [{name: gcs-server, containerPort: 6379}]
            resources:
              limits: {cpu: "2", memory: 8Gi}
            # KubeRay's own probes ask the dashboard, which does not run.
            readinessProbe: &listening {tcpSocket: {port: 6379}, initialDelaySeconds: 20, failureThreshold: 12}
            livenessProbe: *listening
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {node-manager-port: "6380"}
      template:
        metadata:
          labels: {app: policyline}
        spec:
          automountServiceAccountToken: false
          securityContext: *pod
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray
              image: *image
              envFrom: *secrets
              env: *environment
              securityContext: *container
              command: *start
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              readinessProbe: &joined {tcpSocket: {port: 6380}, initialDelaySeconds: 20, failureThreshold: 12}
              livenessProbe: *joined
    - groupName: flows
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {num-cpus: "0", node-manager-port: "6380"}
      template:
        metadata:
          labels: {app: policyline}
        spec:
          automountServiceAccountToken: false
          securityContext: *pod
          containers:
            - name: ray
              image: *image
              envFrom: *secrets
              env: *environment
              securityContext: *container
              # A run must start on a Ray node. The operator sets the start command and RAY_ADDRESS.
              command: [bash, -c]
              args:
                - >-
                  eval "$KUBERAY_GEN_RAY_START_CMD" &
                  prefect worker start --pool=policyline --type=process --install-policy=never &
                  wait -n
              resources:
                limits: {cpu: "4", memory: 16Gi}
              readinessProbe: *joined
              livenessProbe: *joined
---
# The learners' traffic is not authenticated, so only the cluster's own pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: policyline
spec:
  podSelector:
    matchLabels: {app: policyline}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: policyline}
