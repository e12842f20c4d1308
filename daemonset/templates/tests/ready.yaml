{{- $name := include "podlight.name" . -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "podlight.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "podlight.podSpec" (list . "exporter") | nindent 2 }}
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: test
      {{- include "podlight.image" . | nindent 6 }}
      securityContext:
        {{- include "podlight.confinement" . | nindent 8 }}
      resources:
        {{- toYaml .Values.exporter.resources | nindent 8 }}
      command:
        - python
        - -c
        - |
          import socket, urllib.request
          agents = socket.getaddrinfo("{{ $name }}-agent", 0, type=socket.SOCK_STREAM)
          hosts = [f"[{at[0]}]" if ":" in at[0] else at[0] for *_, at in agents]
          port = {{ (include "podlight.configuration" (list . "agent") | fromJson).port }}
          for address in ["{{ $name }}-exporter:9465", *(f"{host}:{port}" for host in hosts)]:
              urllib.request.urlopen(f"http://{address}/readyz", timeout=10)
              print(address, "is ready")
