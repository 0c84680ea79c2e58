# A Kubernetes Job. See docs/ci/others.md.
#
#   kubectl create configmap terraform-config --from-file=YOUR_MODULE/
#   kubectl create secret generic terraform-credentials --from-env-file=YOUR_CREDENTIALS
#   TOOLS_IMAGE=... envsubst '$TOOLS_IMAGE' < job.yml | kubectl apply -f -
#
# YOUR_MODULE must hold no state file. TOOLS_IMAGE holds terraform and tfbelay: see ../image/Dockerfile.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: terraform
spec:
  # One pod at a time can mount it, which is what makes --assume-dead true below.
  accessModes: [ReadWriteOncePod]
  resources:
    requests:
      storage: 2Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: terraform-apply
spec:
  # A second pod cleans up after one that was evicted or ran out of memory.
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: terraform }
        - name: config
          configMap: { name: terraform-config }

      # Fails, and so holds the apply back, while an earlier pod's objects need a person.
      initContainers:
        - name: recover
          image: $TOOLS_IMAGE
          workingDir: /data
          command: [tfbelay, recover, --run-dir=runs, --assume-dead]
          # Tells recover that no person has asked for it, so it never writes over a person's change to the state.
          env:
            - { name: CI, value: "true" }
          envFrom:
            - secretRef: { name: terraform-credentials }
          volumeMounts:
            - { name: data, mountPath: /data }

      containers:
        - name: apply
          image: $TOOLS_IMAGE
          workingDir: /data
          command:
            - tfbelay
            - --run-dir=runs
            - --timeout=50m
            # Just inside terminationGracePeriodSeconds.
            - --grace=55s
            - --
            - sh
            - -ec
            - |
              # An old copy would replace the newer state on the volume, at every start.
              if ls /config/*.tfstate* 2>/dev/null; then
                echo "Move this state out of the ConfigMap, to a backend or to module/ on the volume." >&2
                exit 1
              fi
              mkdir -p module
              cd module
              rm -f -- *.tf *.tfvars
              cp /config/* .
              [ ! -e /config/.terraform.lock.hcl ] || cp /config/.terraform.lock.hcl .
              terraform init -input=false
              terraform apply -input=false -auto-approve
          env:
            # The run directory outlives the pod, so a state that cannot be pushed need not go into the log.
            - { name: CI_DISPOSABLE_ENVIRONMENT, value: "false" }
          envFrom:
            - secretRef: { name: terraform-credentials }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /config, readOnly: true }
