apiVersion: v2
name: podlight
description: Logs, traces and metrics for Apache Airflow task pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [airflow, logging, loki, splunk, prometheus]
