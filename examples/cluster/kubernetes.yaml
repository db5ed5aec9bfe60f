# NOT RUN BY US: this file has only been checked against Kubernetes' schemas. See docs/guides/machines.md.
#
# It runs workers for a PostgreSQL that you already have. Push the image of the Dockerfile beside it to your registry,
# put its name and your repository's URL below, and then:
#   kubectl create secret generic orchestrate --from-file=store --from-file=anthropic-api-key --from-file=git-credentials
#   kubectl apply -f kubernetes.yaml
#
# The three files hold the store's URL and the model key, with no newline after them, and a line for git-credential-store.
apiVersion: v1
kind: ConfigMap
metadata:
  name: orchestrate
data:
  gitconfig: |
    [credential]
    helper = store
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orchestrate-worker
spec:
  replicas: 3
  selector:
    matchLabels: {app: orchestrate-worker}
  template:
    metadata:
      labels: {app: orchestrate-worker}
    spec:
      # Longer than --drain, to leave time for the last pushes.
      terminationGracePeriodSeconds: 150
      automountServiceAccountToken: false
      # An unmasked /proc is allowed only to a pod with a user namespace of its own.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      containers:
        - name: worker
          image: registry.example.com/orchestrate-worker:0.1.0
          args: [worker, -j, "4", --drain, "120", --sandbox, "on", --remote, "https://git.example.com/you/project.git"]
          env:
            - name: ORCHESTRATE_STORE
              valueFrom:
                secretKeyRef: {name: orchestrate, key: store}
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: orchestrate, key: anthropic-api-key}
          # Size these by your builds and tests, times -j.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          # bubblewrap has to make namespaces and mount /proc. The baseline Pod Security Standard forbids this.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: clones, mountPath: /home/worker/.orchestrate}
            - {name: config, mountPath: /home/worker/.gitconfig, subPath: gitconfig}
            # The sandbox hides this path from agents' commands.
            - {name: credentials, mountPath: /home/worker/.git-credentials, subPath: git-credentials}
      volumes:
        # Nothing here has to outlive the pod.
        - name: clones
          emptyDir: {}
        - name: config
          configMap: {name: orchestrate}
        - name: credentials
          secret:
            secretName: orchestrate
            defaultMode: 0440
            items:
              - {key: git-credentials, path: git-credentials}
