# Four pods of two ranks each. Kubernetes calls them heat-0 to heat-3, and gives each its number.
#   kubectl create secret generic heat --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f job.yaml
#   kubectl logs -f -l job-name=heat,batch.kubernetes.io/job-completion-index=0
apiVersion: v1
kind: Service
metadata:
  name: heat
spec:
  # This publishes the pods' names, such as heat-0.heat.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: heat
---
apiVersion: batch/v1
kind: Job
metadata:
  name: heat
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A pod that was started again would find no job to join.
  backoffLimit: 0
  template:
    spec:
      subdomain: heat
      restartPolicy: Never
      containers:
        - name: heat
          image: convoy-heat
          imagePullPolicy: IfNotPresent
          command: [mpiexec, --rendezvous, "heat-0.heat:29400", --nodes, "4", -ppn, "2", heat]
          env:
            - name: CONVOY_TOKEN
              valueFrom:
                secretKeyRef:
                  name: heat
                  key: token
          resources:
            requests:
              cpu: "2"
