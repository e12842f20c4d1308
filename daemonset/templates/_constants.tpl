{{/* `make docs` writes this from the settings. */}}
{{- define "podlight.constants" -}}
{
 "stores": [
  "loki",
  "splunk",
  "otlp"
 ],
 "topLevel": [
  "cluster",
  "loki",
  "splunk",
  "otlp",
  "installs",
  "only_installs"
 ],
 "falseWords": [
  "false",
  "no",
  "off",
  "0"
 ],
 "nodeLabels": [
  "node.kubernetes.io/instance-type",
  "karpenter.sh/capacity-type",
  "eks.amazonaws.com/capacityType",
  "cloud.google.com/gke-spot",
  "kubernetes.azure.com/scalesetpriority"
 ]
}
{{- end -}}
