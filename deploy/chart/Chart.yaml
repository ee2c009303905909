apiVersion: v2
name: etcd-operator
description: Runs, backs up and restores etcd clusters on Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
