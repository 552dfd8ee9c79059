apiVersion: v2
name: syncer
description: Keeps a control-plane API and a workspace cluster in step, object by object
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [operator, sync, control-plane]
annotations:
  artifacthub.io/license: Apache-2.0
