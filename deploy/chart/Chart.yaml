apiVersion: v2
name: gatherd
description: A gRPC service for index, index_select, gather, tril and triu
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
