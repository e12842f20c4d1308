apiVersion: v2
name: podlight
description: Logs, traces and metrics for Apache Airflow task pods
type: application
# The wheel and the image take their version from here too.
version: &version 0.2.0
appVersion: *version
kubeVersion: ">=1.25.0-0"
keywords: [airflow, logging, loki, splunk, prometheus]
